import { groupName } from '../../kube/api-discovery.ts';
import type { Catalog, Server, View } from '../../routing/view.ts';
import { knownServers } from './catalog-union.ts';
import { OPENAPI_ROOT } from '../paths.ts';
import { compareNames } from './order.ts';
import { openApiServers } from '../sources.ts';

export interface OpenApiIndex {
  readonly paths: Readonly<Record<string, { readonly serverRelativeURL: string }>>;
}

/** Points each built-in entry at the document of a server that requests for it are routed to. */
export function mergeOpenApiIndex(live: OpenApiIndex, view: View, chosen: Server): OpenApiIndex {
  const known = knownServers(view);
  const paths = new Map(Object.entries(live.paths));
  for (const entry of new Set(known.flatMap(({ catalog }) => entriesOf(catalog)))) {
    const sources = openApiServers(entry, known);
    if (sources.length === 0) continue;
    if (paths.has(entry) && sources.some(({ id }) => id === chosen.id)) continue;
    // A server known only from its Lease has no hash to give. A URL without one works, and isn't cached for ever.
    const [url = `${OPENAPI_ROOT}/${entry}`] = sources.flatMap(({ catalog }) => catalog.openApi.get(entry) ?? []);
    paths.set(entry, { ...paths.get(entry), serverRelativeURL: url });
  }
  return { ...live, paths: Object.fromEntries([...paths].sort(([a], [b]) => compareNames(a, b))) };
}

function entriesOf({ groups }: Catalog): string[] {
  return groups.flatMap((group) => {
    const root = groupName(group) === '' ? 'api' : `apis/${groupName(group)}`;
    return [root, ...(group.versions ?? []).map(({ version }) => `${root}/${version}`)];
  });
}
