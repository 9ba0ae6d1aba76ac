/**
 * uvip in a static pod of its own. The apiserver listens on one loopback address and uvip on the wildcard, both with
 * SO_REUSEPORT. Linux prefers the more specific socket, so uvip gets every other address, present or future.
 */
import { posix } from 'node:path';
import type { V1EnvVar, V1Pod } from '@kubernetes/client-node';
import { formatHostPort, isWildcard, type HostPort } from '../../http/address.ts';
import type { ServeOptions } from '../serve/flags.ts';
import { KUBEADM_MANIFEST, STOCK_APISERVER, type Apiserver } from './apiserver.ts';
import {
  kubernetesYaml,
  LAST_REQUEST_SECONDS,
  SIDECAR_LABEL,
  sidecarContainer,
  type ContainerSettings,
  type Mount,
} from './container.ts';
import { drainSeconds, HOST_IP, isNodeAddress, sidecarFlags } from './sidecar-flags.ts';

/** Not 127.0.0.1, so that the node's loopback clients go through uvip too. */
const APISERVER_ADDRESS = '127.0.0.2';
const EXTRA_ARGS = [
  { name: 'bind-address', value: APISERVER_ADDRESS },
  { name: 'permit-port-sharing', value: 'true' },
];

export interface PodSettings extends ContainerSettings {
  /** With either of these two, the pod fits one node only. */
  readonly advertiseAddress?: string;
  readonly bindAddress?: string;
  readonly securePort?: number;
  readonly adminAddress: HostPort;
  /** A second pod, to run beside the first while that is replaced. */
  readonly standby?: boolean;
  /** More flags for `uvip serve`. */
  readonly serveArgs: readonly string[];
}

export function staticPodManifest(apiserver: Apiserver, settings: PodSettings): string {
  const pod = staticPod(apiserver, settings);
  const heading = [
    `Save this on every control-plane node as /etc/kubernetes/manifests/${pod.metadata?.name}.yaml.`,
    "uvip takes the API port once the apiserver has these two flags. Put them in kubeadm's ClusterConfiguration:",
    ...kubernetesYaml({ apiServer: { extraArgs: EXTRA_ARGS } })
      .trimEnd()
      .split('\n')
      .map((line) => `  ${line}`),
  ];
  return heading.map((line) => `# ${line}\n`).join('') + kubernetesYaml(pod);
}

function staticPod(apiserver: Apiserver, settings: PodSettings): V1Pod {
  checkMovable(apiserver);
  const port = settings.securePort ?? apiserver.flags.get('secure-port')?.at(-1) ?? 6443;
  // The two pods share the API port. An admin port of its own tells which of them is ready.
  const admin = { ...settings.adminAddress, port: settings.adminAddress.port + (settings.standby ? 1 : 0) };
  const source = addressSource(apiserver, settings);
  const own = [
    `--apiserver=https://${APISERVER_ADDRESS}:${port}`,
    `--bind-address=${bindAddress(apiserver, settings)}`,
    source.flag,
    `--secure-port=${port}`,
    `--admin-address=${formatHostPort(admin)}`,
  ];
  const flags = sidecarFlags(apiserver, own, settings.serveArgs);
  checkServingAuthority(flags.options);
  const { container, volumes } = sidecarContainer(apiserver, flags, settings, source.mounts);
  container.env = source.env;
  return {
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: {
      name: settings.standby ? 'uvip-standby' : 'uvip',
      namespace: 'kube-system',
      labels: { component: 'uvip', tier: 'control-plane', [SIDECAR_LABEL]: 'true' },
      // In place of a containerPort. On the node's network that is a hostPort, and the kubelet rejects for good a pod
      // whose hostPort is taken, as it is by the patch's sidecar.
      annotations: { 'uvip.io/admin-port': String(admin.port) },
    },
    spec: {
      hostNetwork: true,
      priorityClassName: 'system-node-critical',
      // The kubelet doesn't look a static pod's class up.
      priority: 2_000_001_000,
      terminationGracePeriodSeconds: drainSeconds(flags.options) + LAST_REQUEST_SECONDS,
      containers: [container],
      volumes,
    },
  };
}

/** kubeadm puts extraArgs in `command`, and a flag in `args` would undo them. */
function checkMovable({ argsFlags }: Apiserver): void {
  for (const { name, value } of EXTRA_ARGS) {
    const last = argsFlags.get(name)?.at(-1) ?? value;
    // A switch has no value, so the next flag or nothing is read as one.
    if (last === value || (value === 'true' && /^(--|$)/.test(last))) continue;
    throw new Error(
      `the apiserver's args have --${name}=${last}, which would override the one that uvip needs: remove it`,
    );
  }
}

/** kubeadm has one CA for servers and clients. Others, such as RKE2, have two, and no flag names the first. */
function checkServingAuthority(options: ServeOptions): void {
  const { 'tls-cert-file': certificate, 'client-ca-file': clientCa, 'apiserver-ca-file': stated } = options;
  if (stated !== undefined || posix.normalize(clientCa) === posix.join(certificate, '../ca.crt')) return;
  throw new Error(
    `${clientCa} may not be the CA that signed ${certificate}: name the one that did, with -- --apiserver-ca-file=FILE`,
  );
}

function bindAddress({ flags }: Apiserver, settings: PodSettings): string {
  const chosen = settings.bindAddress;
  if (chosen !== undefined) {
    if (isWildcard(chosen) || isNodeAddress(chosen)) return chosen;
    throw new Error(`--bind-address ${chosen} is a loopback address, which nobody else can reach`);
  }
  const before = flags.get('bind-address')?.at(-1) ?? '';
  if (isWildcard(before) || before === APISERVER_ADDRESS) return '::';
  // The other addresses may be closed on purpose, or a balancer may have the same port on one of them.
  throw new Error(
    `the apiserver listens on ${before} alone: give --bind-address=:: to open every address, ` +
      "or --bind-address with one node's address for a pod that fits that node",
  );
}

/** How a pod that is the same on every node learns the address at which its peers reach it. */
function addressSource(
  apiserver: Apiserver,
  { advertiseAddress, bindAddress: bound }: PodSettings,
): { flag: string; mounts: Mount[]; env?: V1EnvVar[] } {
  const stated = advertiseAddress ?? (bound !== undefined && isNodeAddress(bound) ? bound : undefined);
  if (stated !== undefined) return { flag: `--advertise-address=${stated}`, mounts: [] };
  // Only root can read kubeadm's manifest.
  if ((apiserver === STOCK_APISERVER || apiserver.endpoint !== undefined) && apiserver.user === 0) {
    const hostPath = { path: KUBEADM_MANIFEST, type: 'File' };
    return {
      flag: `--advertise-address-from=${KUBEADM_MANIFEST}`,
      mounts: [{ name: 'uvip-apiserver-manifest', mountPath: KUBEADM_MANIFEST, hostPath }],
    };
  }
  // Second best: the kubelet may pick another interface, and an external cloud provider sets it only through the API.
  return {
    flag: `--advertise-address=$(${HOST_IP})`,
    mounts: [],
    env: [{ name: HOST_IP, valueFrom: { fieldRef: { fieldPath: 'status.hostIP' } } }],
  };
}
