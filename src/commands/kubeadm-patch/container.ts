/** The sidecar's container in the apiserver's static pod, and the volumes that it needs. */
import { posix } from 'node:path';
import type { V1Container, V1Volume } from '@kubernetes/client-node';
import type { ServeOptions } from '../serve/flags.ts';
import { isWildcard } from '../../http/address.ts';
import type { Apiserver } from './manifest.ts';
import type { SidecarFlags } from './sidecar-flags.ts';

/** There are no limits: throttling or killing the sidecar would do the same to every request of the node. */
export const DEFAULT_REQUESTS = { cpu: '250m', memory: '256Mi' };

export interface ContainerSettings {
  readonly image: string;
  readonly requests: typeof DEFAULT_REQUESTS;
}

export function sidecarContainer(
  apiserver: Apiserver,
  { args, options }: SidecarFlags,
  { image, requests }: ContainerSettings,
): { container: V1Container; volumes: V1Volume[] } {
  const mounts = neededMounts(apiserver, options);
  const admin = options['admin-address'];
  const container: V1Container = {
    name: 'uvip',
    image,
    // A control plane must be able to start while the registry is down.
    imagePullPolicy: 'IfNotPresent',
    args: ['serve', ...args],
    ports: [{ name: 'uvip-admin', containerPort: admin.port, protocol: 'TCP' }],
    resources: { requests },
    // /livez depends on nothing outside the process. /readyz depends on RBAC and etcd, so no probe asks it: a sidecar
    // that isn't ready still carries traffic, and tools that wait for this pod would wait for ever on a new cluster.
    livenessProbe: {
      httpGet: { host: isWildcard(admin.host) ? '127.0.0.1' : admin.host, port: admin.port, path: '/livez' },
      initialDelaySeconds: 10,
      periodSeconds: 10,
      timeoutSeconds: 15,
      failureThreshold: 8,
    },
    securityContext: {
      // kubeadm's keys have mode 0600. Without capabilities, even root is just their owner.
      runAsUser: apiserver.user,
      allowPrivilegeEscalation: false,
      readOnlyRootFilesystem: true,
      capabilities: { drop: ['ALL'], ...(options['secure-port'] < 1024 && { add: ['NET_BIND_SERVICE'] }) },
      seccompProfile: { type: 'RuntimeDefault' },
    },
    terminationMessagePolicy: 'FallbackToLogsOnError',
    volumeMounts: mounts.map(({ name, mountPath }) => ({ name, mountPath, readOnly: true })),
  };
  return { container, volumes: mounts.map(({ name, hostPath }) => ({ name, hostPath })) };
}

/**
 * Certificates are mounted one by one, because their folder also holds the CA's and the service accounts' keys. Such a
 * mount follows `kubeadm certs renew`, which writes in place. The kubeconfig has a folder of its own, so that it can be
 * replaced by a rename.
 */
function neededMounts(apiserver: Apiserver, options: ServeOptions) {
  const files = new Set([
    options['tls-cert-file'],
    options['tls-private-key-file'],
    ...options['tls-sni-cert-key'].flatMap(({ certFile, keyFile }) => [certFile, keyFile]),
    options['client-ca-file'],
    options['requestheader-client-ca-file'],
    options['proxy-client-cert-file'],
    options['proxy-client-key-file'],
  ]);
  const relative = [options.kubeconfig, ...files].find((path) => !posix.isAbsolute(path));
  if (relative !== undefined) throw new Error(`${relative} must be an absolute path, so that it can be mounted`);

  const folder = posix.dirname(options.kubeconfig);
  const shared = [...files].find((path) => !posix.relative(folder, path).startsWith('../'));
  if (shared !== undefined) throw new Error(`--kubeconfig needs a folder of its own, but ${folder} holds ${shared}`);

  return [
    { name: 'uvip-kubeconfig', mountPath: folder, hostPath: { path: folder, type: 'Directory' } },
    ...[...files].map((path, index) => ({
      name: `uvip-pki-${index}`,
      mountPath: path,
      hostPath: { path: apiserver.hostPathOf(path), type: 'File' },
    })),
  ];
}
