import { resourceKey } from '../kube/api-discovery.ts';
import type { RequestInfo } from '../kube/request-info.ts';
import type { Server } from './view.ts';

/** Kubernetes' own groups up to 1.34, highest priority first. Catalogs add to these, and overrule this order. */
export const KUBERNETES_GROUPS: readonly string[] = [
  '',
  'apiregistration.k8s.io',
  'apps',
  'events.k8s.io',
  'authentication.k8s.io',
  'authorization.k8s.io',
  'autoscaling',
  'batch',
  'certificates.k8s.io',
  'networking.k8s.io',
  'policy',
  'rbac.authorization.k8s.io',
  'storage.k8s.io',
  'admissionregistration.k8s.io',
  'apiextensions.k8s.io',
  'scheduling.k8s.io',
  'coordination.k8s.io',
  'node.k8s.io',
  'discovery.k8s.io',
  'resource.k8s.io',
  'flowcontrol.apiserver.k8s.io',
  'internal.apiserver.k8s.io',
  'storagemigration.k8s.io',
];

export const KNOWN_BUILT_IN_GROUPS: ReadonlySet<string> = new Set(KUBERNETES_GROUPS);

/** False for anything that may be a custom resource on this server, even before the server has been read. */
export function isBuiltIn({ group, version, resource }: RequestInfo, { catalog }: Server): boolean {
  return catalog ? catalog.keys.has(resourceKey(group, version, resource)) : KNOWN_BUILT_IN_GROUPS.has(group);
}
