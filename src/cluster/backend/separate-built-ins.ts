/** Tells an apiserver's own APIs from CRDs and aggregated APIs, which may use any group, Kubernetes' own too. */
import type { V1APIServiceList } from '@kubernetes/client-node';
import { groupName, type GroupDiscovery, type VersionDiscovery } from '../../kube/api-discovery.ts';
import { hasStatus, type KubeClient } from '../../kube/client.ts';
import { KNOWN_BUILT_IN_GROUPS } from '../../routing/kubernetes-groups.ts';

export interface Separation {
  readonly builtIn: GroupDiscovery[];
  readonly shared: GroupDiscovery[];
  /** False if uvip may not list APIServices, so that some of `builtIn` may be shared. */
  readonly certain: boolean;
}

/** On an APIService: `onstart` for a built-in version, `true` for one of CRDs, and absent if a user made it. */
const MANAGED = 'kube-aggregator.kubernetes.io/automanaged';

/** A group version has one source, so it goes to one side whole. */
export async function separateBuiltIns(
  groups: readonly GroupDiscovery[],
  openApiIndex: ReadonlyMap<string, string> | undefined,
  client: KubeClient,
  signal?: AbortSignal,
): Promise<Separation> {
  // Up to 1.34 only CRDs qualify their kinds. The core group has no CRDs, so it shows whether that still holds.
  const kindsTell = !groups.some((group) => groupName(group) === '' && group.versions?.some(qualifiesKinds));
  const registered = await listRegistered(client, kindsTell ? `!${MANAGED}` : `${MANAGED}!=onstart`, signal);

  // CRDs use k8s.io too, but have no OpenAPI document for the group itself.
  const mayBeBuiltIn = (name: string) =>
    KNOWN_BUILT_IN_GROUPS.has(name) || (/^[^.]+$|\.k8s\.io$/.test(name) && openApiIndex?.has(`apis/${name}`) === true);
  const isBuiltIn = (name: string, version: VersionDiscovery) =>
    mayBeBuiltIn(name) && !(kindsTell && qualifiesKinds(version)) && !registered?.has(`${name}/${version.version}`);
  return {
    builtIn: select(groups, isBuiltIn),
    shared: select(groups, (name, version) => !isBuiltIn(name, version)),
    certain: registered !== undefined,
  };
}

function qualifiesKinds({ resources = [] }: VersionDiscovery): boolean {
  return resources.length > 0 && resources.every(({ responseKind }) => responseKind?.version);
}

/** The `group/version`s of the selected APIServices that stand for CRDs or for another server. */
async function listRegistered(client: KubeClient, labelSelector: string, signal?: AbortSignal) {
  // From the apiserver's cache, as discovery is, so that this doesn't need etcd.
  const query = new URLSearchParams({ labelSelector, resourceVersion: '0' }).toString();
  try {
    const path = `/apis/apiregistration.k8s.io/v1/apiservices?${query}`;
    const { items } = await client.json<V1APIServiceList>({ path, signal });
    const registered = items.filter(({ metadata, spec }) => spec?.service || metadata?.labels?.[MANAGED] === 'true');
    return new Set(registered.map(({ spec }) => `${spec?.group}/${spec?.version}`));
  } catch (error) {
    if (hasStatus(error, 403, 404)) return undefined;
    throw error;
  }
}

function select(groups: readonly GroupDiscovery[], wanted: (group: string, version: VersionDiscovery) => boolean) {
  return groups.flatMap((group): GroupDiscovery[] => {
    const name = groupName(group);
    // Under skew, a server lists without resources the versions whose APIService another server has registered.
    const versions = group.versions?.filter((version) => version.resources?.length && wanted(name, version)) ?? [];
    return versions.length > 0 ? [{ metadata: name ? { name } : {}, versions }] : [];
  });
}
