import { groupName } from '../kube/api-discovery.ts';
import type { Catalog, Server, View } from '../routing/view.ts';
import { knownServers, resourcesIn, type KnownServer } from './merge/catalog-union.ts';
import { queryValue, type DiscoveryDocument } from './paths.ts';

/** The servers that can answer this document, healthy or not. Undefined when any can. */
export function serversFor(document: DiscoveryDocument, view: View): readonly Server[] | undefined {
  // Lists are completed from catalogs, so that they never depend on a peer being there.
  if (document.kind !== 'openapi') return undefined;

  // A hash names one document for ever. Going by it keeps the promise of whichever index the client read, whoever
  // the router would pick now, and two servers can't redirect a client back and forth between their hashes.
  const known = knownServers(view);
  const hash = queryValue(document, 'hash');
  const exact = known.filter(({ catalog }) => hash !== '' && hashOf(catalog.openApi.get(document.entry)) === hash);
  if (exact.some(({ healthy }) => healthy)) return exact;

  const fullest = openApiServers(document.entry, known);
  return fullest.length > 0 ? fullest : undefined;
}

/**
 * The servers with the fullest OpenAPI document for an entry of the index; none unless it is of a built-in group.
 * While the fullest isn't healthy, the next best describes everything that can be used.
 */
export function openApiServers(entry: string, known: readonly KnownServer[]): KnownServer[] {
  const serving = known.filter(({ catalog }) => fullness(catalog, entry) > 0);
  const candidates = serving.some(({ healthy }) => healthy) ? serving.filter(({ healthy }) => healthy) : serving;
  const most = Math.max(...candidates.map(({ catalog }) => fullness(catalog, entry)));
  return candidates.filter(({ catalog }) => fullness(catalog, entry) === most);
}

/** Subresources don't count: a schema of the client's own version is worth more to it than their paths. */
function fullness(catalog: Catalog, entry: string): number {
  const [root, ...rest] = entry.split('/', 4);
  const [group, version, excess] = root === 'api' ? ['', ...rest] : rest;
  if ((root !== 'api' && root !== 'apis') || group === undefined || excess !== undefined) return 0;
  // A group's own document describes only its discovery endpoint, so any server of the group will do.
  if (version === undefined) return Number(catalog.groups.some((candidate) => groupName(candidate) === group));
  return resourcesIn(catalog, group, version).length;
}

function hashOf(url: string | undefined): string {
  return queryValue({ query: url?.split('?')[1] ?? '' }, 'hash');
}
