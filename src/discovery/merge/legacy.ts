import type { GroupVersionKind, ResourceDiscovery } from '../../kube/api-discovery.ts';
import type { CatalogUnion } from './catalog-union.ts';
import { addMissing } from './order.ts';

export interface ApiVersions {
  readonly versions: readonly string[];
}

interface GroupVersion {
  readonly groupVersion: string;
  readonly version: string;
}

export interface ApiGroup {
  readonly name: string;
  readonly versions?: readonly GroupVersion[] | null;
  readonly preferredVersion?: GroupVersion;
}

export interface ApiGroupList {
  readonly groups: readonly ApiGroup[];
}

interface ApiResource {
  readonly name: string;
  readonly singularName: string;
  readonly namespaced: boolean;
  readonly group?: string;
  readonly version?: string;
  readonly kind: string;
  readonly verbs: readonly string[] | null;
  readonly shortNames?: readonly string[];
  readonly categories?: readonly string[];
}

export interface ApiResourceList {
  readonly groupVersion: string;
  readonly resources?: readonly ApiResource[] | null;
}

export function mergeApiVersions(live: ApiVersions, union: CatalogUnion): ApiVersions {
  return { ...live, versions: union.versions('', live.versions, () => false) };
}

export function mergeGroupList(live: ApiGroupList, union: CatalogUnion, dropLeftovers: boolean): ApiGroupList {
  const listed = new Map(live.groups.map((group) => [group.name, group]));
  const names = union.arrange([...listed.keys()]).filter((name) => name !== '');
  const groups = names.flatMap((name) => mergeGroup(listed.get(name) ?? { name }, union, dropLeftovers) ?? []);
  return { ...live, groups };
}

/** Undefined if nobody serves any version of it. */
export function mergeGroup(live: ApiGroup, union: CatalogUnion, dropLeftovers: boolean): ApiGroup | undefined {
  if (!union.isBuiltInGroup(live.name)) return live;
  const listed = new Map(live.versions?.map((entry) => [entry.version, entry]));
  const versions = union
    .versions(live.name, [...listed.keys()], () => dropLeftovers)
    .map((version) => listed.get(version) ?? { groupVersion: `${live.name}/${version}`, version });
  return versions.length > 0 ? { ...live, versions, preferredVersion: versions[0] } : undefined;
}

export function mergeResourceList(live: ApiResourceList, served: readonly ResourceDiscovery[]): ApiResourceList {
  return { ...live, resources: addMissing(live.resources ?? [], served.flatMap(toLegacy), ({ name }) => name) };
}

/** Aggregated discovery has all that the legacy form has, except the optional `storageVersionHash`. */
function toLegacy(source: ResourceDiscovery): ApiResource[] {
  const namespaced = source.scope === 'Namespaced';
  const subresources = (source.subresources ?? []).map(({ subresource, responseKind, verbs }) => ({
    name: `${source.resource}/${subresource}`,
    singularName: '',
    namespaced,
    ...kindFields(responseKind),
    verbs,
  }));
  // A resource without a kind isn't served: it is listed only to hold its subresources.
  if (!source.responseKind?.kind) return subresources;
  const resource = {
    name: source.resource,
    singularName: source.singularResource ?? '',
    namespaced,
    ...kindFields(source.responseKind),
    verbs: source.verbs,
    shortNames: source.shortNames,
    categories: source.categories,
  };
  return [resource, ...subresources];
}

function kindFields(kind: GroupVersionKind | undefined): Pick<ApiResource, 'group' | 'version' | 'kind'> {
  return { group: kind?.group || undefined, version: kind?.version || undefined, kind: kind?.kind ?? '' };
}
