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
