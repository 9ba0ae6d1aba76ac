/**
 * The kubeadm patch that puts uvip in front of one node's apiserver.
 *
 * It is a JSON patch. A strategic merge would replace the apiserver's `command` whole, and so undo whatever flags the
 * next release of kubeadm brings; it would also put the sidecar first, where kubeadm and others expect the apiserver.
 */
import { isIPv6, SocketAddress } from 'node:net';
import { posix } from 'node:path';
import { formatHostPort } from '../../http/address.ts';
import { errorMessage } from '../../runtime/log.ts';
import { duration } from '../flags/value-types.ts';
import { ENDPOINT_ANNOTATION, PATCH_BIND_FLAG, type Apiserver } from '../manifest/apiserver.ts';
import {
  certificateFiles,
  kubernetesYaml,
  LAST_REQUEST_SECONDS,
  mountable,
  SIDECAR_LABEL,
  sidecarContainer,
  type ContainerSettings,
  type Mount,
} from '../manifest/container.ts';
import { drainSeconds, isNodeAddress, sidecarFlags } from '../manifest/sidecar-flags.ts';
import type { ServeOptions } from '../serve/flags.ts';

/** kubeadm takes the target and the patch type from the name. The underscore sorts it after numbered patches. */
export const PATCH_FILE = 'kube-apiserver_uvip+json.yaml';

const KUBECONFIG = '/etc/kubernetes/uvip/uvip.conf';

export interface PatchSettings extends ContainerSettings {
  /** These three replace the apiserver's own. */
  readonly advertiseAddress?: string;
  readonly bindAddress?: string;
  readonly securePort?: number;
  readonly adminAddress: string;
  /** More flags for `uvip serve`. */
  readonly serveArgs: readonly string[];
}

interface Operation {
  readonly op: 'test' | 'add';
  readonly path: string;
  readonly value: unknown;
}

const add = (path: string, value: unknown): Operation => ({ op: 'add', path, value });
const pointerTo = (key: string) => key.replaceAll('~', '~0').replaceAll('/', '~1');
/** kubeadm writes an IPv6 address in its shortest form. */
const shortest = (address: string) =>
  isIPv6(address) ? new SocketAddress({ address, family: 'ipv6' }).address : address;

export function kubeadmPatch(apiserver: Apiserver, settings: PatchSettings): string {
  const { advertiseAddress, bindAddress } = addresses(apiserver, settings);
  const own = [
    `--kubeconfig=${KUBECONFIG}`,
    `--bind-address=${bindAddress}`,
    `--advertise-address=${advertiseAddress}`,
    `--secure-port=${settings.securePort ?? apiserver.flags.get('secure-port')?.at(-1) ?? 6443}`,
    `--admin-address=${settings.adminAddress}`,
  ];
  const flags = sidecarFlags(apiserver, own, settings.serveArgs);
  const { options } = flags;
  // The apiserver takes loopback on the same port, which rules out the wildcard too.
  if (!isNodeAddress(bindAddress)) throw new Error(`--bind-address ${bindAddress} is a loopback or wildcard address`);
  const { container, volumes } = sidecarContainer(apiserver, flags, settings, [kubeconfigMount(options)]);
  container.ports = [{ name: 'uvip-admin', containerPort: options['admin-address'].port, protocol: 'TCP' }];
  const endpoint = expectedEndpoint(apiserver, settings, advertiseAddress, options['secure-port']);
  const { delaySeconds, graceSeconds } = orderlyStop(apiserver, options);
  // The last occurrence of a flag wins, so these override extraArgs too. `args` come after `command`.
  const list = ['bind-address', 'shutdown-delay-duration'].some((name) => apiserver.argsFlags.has(name))
    ? 'args'
    : 'command';

  const target = `/spec/containers/${apiserver.index}`;
  const operations: Operation[] = [
    // Another node's patch would leave this one with nothing on its address. These make kubeadm refuse it.
    { op: 'test', path: `/metadata/annotations/${pointerTo(ENDPOINT_ANNOTATION)}`, value: endpoint },
    { op: 'test', path: `${target}/name`, value: 'kube-apiserver' },
    add(`${target}/${list}/-`, PATCH_BIND_FLAG),
    add(`${target}/${list}/-`, `--shutdown-delay-duration=${delaySeconds}s`),
    // Otherwise the kubelet would kill a healthy apiserver for its sidecar's faults.
    ...apiserver.probes.map((probe) => add(`${target}/${probe}/host`, '127.0.0.1')),
    add('/spec/terminationGracePeriodSeconds', graceSeconds),
    add('/spec/containers/-', container),
    ...volumes.map((volume) => add('/spec/volumes/-', volume)),
    add(`/metadata/labels/${pointerTo(SIDECAR_LABEL)}`, 'true'),
    add(`/metadata/annotations/${pointerTo('kubectl.kubernetes.io/default-container')}`, 'kube-apiserver'),
  ];
  const heading = `# Adds uvip to the kube-apiserver at ${endpoint}. kubeadm needs the file name ${PATCH_FILE}.`;
  return `${heading}\n${kubernetesYaml(operations)}`;
}

function addresses({ flags, endpoint }: Apiserver, settings: PatchSettings) {
  // The manifest may then be another node's, and so may every address in it.
  if (settings.advertiseAddress !== undefined) {
    const { advertiseAddress } = settings;
    return { advertiseAddress, bindAddress: settings.bindAddress ?? advertiseAddress };
  }
  const advertised = flags.get('advertise-address')?.at(-1);
  const own = endpoint?.host ?? advertised;
  if (own === undefined) throw new Error('the manifest has no --advertise-address: give one');
  const boundBefore = flags.get('bind-address')?.slice(-1).find(isNodeAddress);
  const bindAddress = settings.bindAddress ?? boundBefore;
  // The `kubernetes` Service sends its clients to the advertised address, and the node's components use its own.
  if (bindAddress === undefined && advertised !== undefined && shortest(advertised) !== shortest(own)) {
    throw new Error(
      `the apiserver advertises ${advertised}, but the node's own address is ${own}, and the patch listens on only one. ` +
        `Use 'uvip manifest', which listens on all. If ${advertised} is forwarded to ${own}, give --bind-address=${own}`,
    );
  }
  // Peers must reach this very node, which a virtual IP doesn't promise.
  return { advertiseAddress: own, bindAddress: bindAddress ?? own };
}

function expectedEndpoint({ endpoint }: Apiserver, settings: PatchSettings, address: string, port: number): string {
  return formatHostPort({ host: shortest(address), port: settings.securePort ?? endpoint?.port ?? port });
}

/** The kubeconfig has a folder of its own, so that it can be replaced by a rename. */
function kubeconfigMount(options: ServeOptions): Mount {
  const folder = posix.dirname(mountable(options.kubeconfig ?? KUBECONFIG));
  const shared = certificateFiles(options).find((path) => !posix.relative(folder, path).startsWith('../'));
  if (shared !== undefined) throw new Error(`--kubeconfig needs a folder of its own, but ${folder} holds ${shared}`);
  return { name: 'uvip-kubeconfig', mountPath: folder, hostPath: { path: folder, type: 'Directory' } };
}

/**
 * The kubelet signals both containers at once. The apiserver must get its SIGTERM then, because that is when it leaves
 * the `kubernetes` Service, and uvip's port is about to close. So it is its shutdown delay, and no preStop hook, that
 * keeps it serving until uvip has ended the last watch.
 */
function orderlyStop(apiserver: Apiserver, options: ServeOptions) {
  const delaySeconds = Math.max(drainSeconds(options), secondsOf(apiserver, 'shutdown-delay-duration'));
  const watchSeconds = secondsOf(apiserver, 'shutdown-watch-termination-grace-period');
  return { delaySeconds, graceSeconds: delaySeconds + watchSeconds + LAST_REQUEST_SECONDS };
}

function secondsOf({ flags }: Apiserver, name: string): number {
  try {
    return Math.ceil(duration.parse(flags.get(name)?.at(-1) ?? '0') / 1000);
  } catch (error) {
    throw new Error(`the apiserver's --${name}: ${errorMessage(error)}`, { cause: error });
  }
}
