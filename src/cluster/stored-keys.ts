import { resourceKey } from '../kube/api-discovery.ts';
import { belongsToCrd, type StorageVersion } from '../kube/storage-version.ts';

/** For each apiserver id, the built-in resources that StorageVersion objects say it serves. */
export function storedKeysByServer(objects: Iterable<StorageVersion>): Map<string, Set<string>> {
  const byServer = new Map<string, Set<string>>();
  for (const object of objects) {
    if (belongsToCrd(object)) continue;
    const name = object.metadata.name ?? '';
    const resource = name.slice(name.lastIndexOf('.') + 1);
    for (const { apiServerID, servedVersions = [] } of object.status?.storageVersions ?? []) {
      const keys = byServer.get(apiServerID) ?? new Set();
      byServer.set(apiServerID, keys);
      for (const served of servedVersions) {
        const [version = '', group = ''] = served.split('/').reverse();
        keys.add(resourceKey(group, version, resource));
      }
    }
  }
  return byServer;
}
