/**
 * The kubeadm patch that puts uvip in front of one node's apiserver.
 *
 * It is a JSON patch. A strategic merge would replace the apiserver's `command` whole, and so undo whatever flags the
 * next release of kubeadm brings; it would also put the sidecar first, where kubeadm and others expect the apiserver.
 */
import { isIPv6, SocketAddress } from 'node:net';
import { stringify } from 'yaml';
import type { ServeOptions } from '../serve/flags.ts';
import { duration } from '../flags/value-types.ts';
import { formatHostPort } from '../../http/address.ts';
import { sidecarContainer, type ContainerSettings } from './container.ts';
import { ENDPOINT_ANNOTATION, type Apiserver } from './manifest.ts';
import { isNodeAddress, sidecarFlags } from './sidecar-flags.ts';

/** kubeadm takes the target and the patch type from the name. The underscore sorts it after numbered patches. */
export const PATCH_FILE = 'kube-apiserver_uvip+json.yaml';

/** On IPv6 nodes too, as kubeadm does for the scheduler and the controller manager. */
const LOOPBACK = '127.0.0.1';
const APISERVER = '/spec/containers/0';
/** The apiserver's limit for a request, and a little more. */
const LAST_REQUEST_SECONDS = 65;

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

export function kubeadmPatch(apiserver: Apiserver, settings: PatchSettings): string {
  const flags = sidecarFlags(apiserver, placement(apiserver, settings), settings.serveArgs);
  const { container, volumes } = sidecarContainer(apiserver, flags, settings);
  const endpoint = expectedEndpoint(apiserver, settings, flags.options);

  const operations: Operation[] = [
    // Another node's patch would leave this one with nothing on its address. These make kubeadm refuse it.
    { op: 'test', path: `/metadata/annotations/${pointerTo(ENDPOINT_ANNOTATION)}`, value: endpoint },
    { op: 'test', path: `${APISERVER}/name`, value: 'kube-apiserver' },
    // The last occurrence of a flag wins, so this also overrides one from extraArgs.
    add(`${APISERVER}/command/-`, `--bind-address=${LOOPBACK}`),
    // Otherwise the kubelet would kill a healthy apiserver for its sidecar's faults.
    ...['startup', 'liveness', 'readiness'].map((probe) => add(`${APISERVER}/${probe}Probe/httpGet/host`, LOOPBACK)),
    ...orderlyStop(apiserver, flags.options),
    add('/spec/containers/-', container),
    ...volumes.map((volume) => add('/spec/volumes/-', volume)),
    add(`/metadata/labels/${pointerTo('uvip.io/sidecar')}`, 'true'),
    add(`/metadata/annotations/${pointerTo('kubectl.kubernetes.io/default-container')}`, 'kube-apiserver'),
  ];
  const heading = `# Adds uvip to the kube-apiserver at ${endpoint}. kubeadm needs the file name ${PATCH_FILE}.`;
  // kubeadm reads YAML 1.1, where more words than in 1.2 are numbers or booleans unless they are quoted.
  return `${heading}\n${stringify(operations, { version: '1.1', lineWidth: 0, aliasDuplicateObjects: false })}`;
}

function placement({ flags }: Apiserver, settings: PatchSettings) {
  const advertiseAddress = settings.advertiseAddress ?? flags.get('advertise-address')?.at(-1);
  if (advertiseAddress === undefined) throw new Error('the manifest has no --advertise-address: give one');
  // With --advertise-address the manifest may be another node's, and then so is the address that it binds.
  const boundBefore = settings.advertiseAddress ? undefined : flags.get('bind-address')?.findLast(isNodeAddress);
  return {
    advertiseAddress,
    bindAddress: settings.bindAddress ?? boundBefore ?? advertiseAddress,
    securePort: String(settings.securePort ?? flags.get('secure-port')?.at(-1) ?? 6443),
    adminAddress: settings.adminAddress,
  };
}

function expectedEndpoint(apiserver: Apiserver, settings: PatchSettings, options: ServeOptions): string {
  const overridden = settings.advertiseAddress !== undefined || settings.securePort !== undefined;
  if (apiserver.endpoint !== undefined && !overridden) return apiserver.endpoint;
  const address = options['advertise-address'] ?? options['bind-address'];
  // kubeadm writes an IPv6 address in its shortest form.
  const host = isIPv6(address) ? new SocketAddress({ address, family: 'ipv6' }).address : address;
  return formatHostPort({ host, port: options['secure-port'] });
}

/** The kubelet signals both containers at once, but uvip needs its apiserver until it has ended the last watch. */
function orderlyStop({ flags }: Apiserver, options: ServeOptions): Operation[] {
  const sidecarMs = options['shutdown-delay-duration'] + options['shutdown-watch-termination-grace-period'];
  const apiserverMs = ['shutdown-delay-duration', 'shutdown-watch-termination-grace-period']
    .map((name) => duration.parse(flags.get(name)?.at(-1) ?? '0'))
    .reduce((sum, ms) => sum + ms);
  // Before 1.33, a sleep of 0 s makes the pod invalid.
  const seconds = Math.max(1, Math.ceil(sidecarMs / 1000));
  return [
    add(`${APISERVER}/lifecycle`, { preStop: { sleep: { seconds } } }),
    add('/spec/terminationGracePeriodSeconds', seconds + Math.ceil(apiserverMs / 1000) + LAST_REQUEST_SECONDS),
  ];
}
