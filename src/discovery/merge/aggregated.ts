import { groupName, type GroupDiscovery, type VersionDiscovery } from '../../kube/api-discovery.ts';
import { uniteResources, type CatalogUnion } from './catalog-union.ts';

export interface GroupDiscoveryList {
  readonly items: readonly GroupDiscovery[];
}

/** `core` tells `/api`, which has only the core group, from `/apis`, which has the rest. */
export function mergeAggregated(
  live: GroupDiscoveryList,
  core: boolean,
  union: CatalogUnion,
  dropLeftovers: boolean,
): GroupDiscoveryList {
  const listed = new Map(live.items.map((group) => [groupName(group), group]));
  const names = union.arrange([...listed.keys()]).filter((name) => (name === '') === core);
  const items = names.flatMap((name) => {
    const group = listed.get(name) ?? { metadata: core ? {} : { name } };
    if (!union.isBuiltInGroup(name)) return withoutNullTimestamp(group);
    const versions = mergeVersions(group, union, dropLeftovers);
    return versions.length > 0 ? withoutNullTimestamp({ ...group, versions }) : [];
  });
  return { ...live, items };
}

function mergeVersions(group: GroupDiscovery, union: CatalogUnion, dropLeftovers: boolean): VersionDiscovery[] {
  const name = groupName(group);
  const listed = new Map(group.versions?.map((version) => [version.version, version]));
  const mayBeLeftover = (version: string) => dropLeftovers && !listed.get(version)?.resources?.length;
  return union.versions(name, [...listed.keys()], mayBeLeftover).map((version) => {
    const own = listed.get(version) ?? { version };
    const served = union.resources(name, version);
    if (served.length === 0) return own;
    if (own.resources?.length) return { ...own, resources: uniteResources(own.resources, served) };
    // A server that lists another's version has nothing to put in it, and may call it Stale.
    const { freshness: _, ...rest } = own;
    return { ...rest, resources: served, freshness: 'Current' };
  });
}

/** Releases before 1.34 write `creationTimestamp: null`. Without it, every release gives the same bytes and ETag. */
function withoutNullTimestamp(group: GroupDiscovery): GroupDiscovery {
  const fields = Object.entries<unknown>(group.metadata ?? {});
  const kept = fields.filter(([name, value]) => name !== 'creationTimestamp' || value !== null);
  return { ...group, metadata: Object.fromEntries(kept) };
}
