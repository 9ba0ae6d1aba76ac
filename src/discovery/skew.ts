import { builtInGroups } from '../routing/kubernetes-groups.ts';
import type { Catalog, View } from '../routing/view.ts';
import { resourcesIn } from './merge/catalog-union.ts';
import type { DiscoveryDocument } from './paths.ts';

/** Whether some server's own answer for this document could differ from what the cluster serves. */
export function isSkewed(document: DiscoveryDocument, view: View): boolean {
  if (document.kind === 'openapi') return false;
  const catalogs = view.servers.flatMap(({ catalog }) => catalog ?? []);
  if (catalogs.length === 0) return false;
  // A server that isn't synced may still be chosen, and may lack anything.
  const unsynced = view.servers.some(({ catalog, hasSidecar }) => hasSidecar && !catalog);
  if (!unsynced && allEqual(catalogs.map(({ digest }) => digest))) return false;

  // Even where the catalogs agree on this group, the version list comes from objects that every server rewrites.
  if (document.kind === 'group') return builtInGroups(view).has(document.group);
  if (document.kind === 'resources') {
    const served = catalogs.map((catalog) => resourceNames(catalog, document.group, document.version));
    return !allEqual(unsynced ? [...served, ''] : served);
  }
  return true;
}

function resourceNames(catalog: Catalog, group: string, version: string): string {
  return resourcesIn(catalog, group, version)
    .flatMap(({ resource, subresources = [] }) => [resource, ...subresources.map((sub) => `/${sub.subresource}`)])
    .join();
}

function allEqual(values: readonly string[]): boolean {
  return values.every((value) => value === values[0]);
}
