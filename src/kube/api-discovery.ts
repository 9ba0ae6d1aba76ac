/** The parts of `apidiscovery.k8s.io/v2`, Kubernetes' aggregated discovery format. */

export interface GroupVersionKind {
  readonly group: string;
  readonly version: string;
  readonly kind: string;
}

export interface SubresourceDiscovery {
  readonly subresource: string;
  readonly responseKind?: GroupVersionKind;
  readonly acceptedTypes?: readonly GroupVersionKind[];
  readonly verbs: readonly string[] | null;
}

export interface ResourceDiscovery {
  readonly resource: string;
  readonly responseKind?: GroupVersionKind;
  readonly scope: string;
  readonly singularResource: string;
  readonly verbs: readonly string[] | null;
  readonly shortNames?: readonly string[];
  readonly categories?: readonly string[];
  readonly subresources?: readonly SubresourceDiscovery[];
}

export interface VersionDiscovery {
  readonly version: string;
  readonly resources?: readonly ResourceDiscovery[];
  readonly freshness?: string;
}

export interface GroupDiscovery {
  /** The core group has no name. */
  readonly metadata?: { readonly name?: string };
  readonly versions?: readonly VersionDiscovery[];
}

export function groupName(group: GroupDiscovery): string {
  return group.metadata?.name ?? '';
}

/** `group/version/resource`, with `/subresource` if there is one. The core group is empty. */
export function resourceKey(group: string, version: string, resource: string, subresource = ''): string {
  const key = `${group}/${version}/${resource}`;
  return subresource === '' ? key : `${key}/${subresource}`;
}

export function resourceKeys(groups: readonly GroupDiscovery[]): Set<string> {
  const keys = new Set<string>();
  for (const group of groups) {
    for (const { version, resources = [] } of group.versions ?? []) {
      for (const { resource, subresources = [] } of resources) {
        keys.add(resourceKey(groupName(group), version, resource));
        for (const { subresource } of subresources) {
          keys.add(resourceKey(groupName(group), version, resource, subresource));
        }
      }
    }
  }
  return keys;
}

type Check = (value: unknown) => boolean;

const isString: Check = (value) => typeof value === 'string';
const maybe =
  (check: Check): Check =>
  (value) =>
    value === undefined || check(value);
const arrayOf =
  (check: Check): Check =>
  (value) =>
    Array.isArray(value) && value.every(check);
const objectOf =
  (fields: Record<string, Check>): Check =>
  (value) =>
    typeof value === 'object' &&
    value !== null &&
    Object.entries(fields).every(([key, check]) => check((value as Record<string, unknown>)[key]));

const isStrings = maybe(arrayOf(isString));
const isVerbs: Check = (value) => value === null || isStrings(value);
const isKind = objectOf({ group: isString, version: isString, kind: isString });
const isSubresource = objectOf({
  subresource: isString,
  responseKind: maybe(isKind),
  acceptedTypes: maybe(arrayOf(isKind)),
  verbs: isVerbs,
});
const isResource = objectOf({
  resource: isString,
  responseKind: maybe(isKind),
  scope: isString,
  singularResource: isString,
  verbs: isVerbs,
  shortNames: isStrings,
  categories: isStrings,
  subresources: maybe(arrayOf(isSubresource)),
});
const isVersion = objectOf({ version: isString, resources: maybe(arrayOf(isResource)), freshness: maybe(isString) });
const isGroups = arrayOf(
  objectOf({ metadata: maybe(objectOf({ name: maybe(isString) })), versions: maybe(arrayOf(isVersion)) }),
);

/** Checks the `items` of a discovery list that came from outside. */
export function parseGroups(items: unknown): GroupDiscovery[] {
  if (!isGroups(items)) throw new Error('not a list of aggregated discovery groups');
  return items as GroupDiscovery[];
}
