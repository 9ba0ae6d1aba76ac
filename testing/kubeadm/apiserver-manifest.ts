import { stringify } from 'yaml';
import { ENDPOINT_ANNOTATION, STOCK_APISERVER } from '../../src/commands/manifest/apiserver.ts';

/** A small manifest in kubeadm's form, with further flags and other fields. The node keeps its files under /srv. */
export function apiserverManifest(flags: string[] = [], { container = {}, spec = {}, metadata = {} } = {}): string {
  const stock = [...STOCK_APISERVER.flags].map(([name, [value]]) => `--${name}=${value}`);
  const apiserver = {
    name: 'kube-apiserver',
    command: ['kube-apiserver', '--advertise-address=192.0.2.10', ...stock, ...flags],
    volumeMounts: [
      { name: 'pki', mountPath: '/etc/kubernetes/pki' },
      { name: 'inner', mountPath: '/etc/kubernetes/pki/inner/', subPath: 'part' },
    ],
    ...container,
  };
  const volumes = [
    { name: 'pki', hostPath: { path: '/srv/pki' } },
    { name: 'inner', hostPath: { path: '/srv/inner' } },
  ];
  return stringify({
    kind: 'Pod',
    metadata: { annotations: { [ENDPOINT_ANNOTATION]: '192.0.2.10:6443' }, ...metadata },
    spec: { hostNetwork: true, containers: [apiserver], volumes, ...spec },
  });
}
