/** Sorts before uvip's patch, as an operator's own patches do. */
export const SKEW_PATCH = '/etc/kubernetes/patches/kube-apiserver0+json.json';

/** A kubeadm patch for one node. The cluster's own configuration would give every apiserver the same release and flags. */
export function skewPatch(version: string, flags: string[]): string {
  return JSON.stringify([
    { op: 'replace', path: '/spec/containers/0/image', value: `registry.k8s.io/kube-apiserver:${version}` },
    ...flags.map((value) => ({ op: 'add', path: '/spec/containers/0/command/-', value })),
  ]);
}
