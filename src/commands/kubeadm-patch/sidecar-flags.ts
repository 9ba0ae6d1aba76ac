/** The command line of `uvip serve` for one kubeadm node. */
import { BlockList, isIP, isIPv6 } from 'node:net';
import { parseFlags } from '../flags/parse.ts';
import { serveFlags, type ServeOptions } from '../serve/flags.ts';
import { isWildcard } from '../../http/address.ts';
import type { Apiserver } from './manifest.ts';

export const KUBECONFIG = '/etc/kubernetes/uvip/uvip.conf';

/** Clients now end their connections at uvip, so the apiserver's settings for them must hold there. */
const COPIED = [
  'tls-cert-file',
  'tls-private-key-file',
  'tls-sni-cert-key',
  'tls-min-version',
  'tls-cipher-suites',
  'client-ca-file',
  'requestheader-client-ca-file',
  'requestheader-allowed-names',
  'requestheader-username-headers',
  'requestheader-uid-headers',
  'requestheader-group-headers',
  'requestheader-extra-headers-prefix',
  'proxy-client-cert-file',
  'proxy-client-key-file',
  'goaway-chance',
  'http2-max-streams-per-connection',
  'shutdown-delay-duration',
  'shutdown-watch-termination-grace-period',
] satisfies (keyof ServeOptions)[];

/** To the apiserver these values mean "not set", and uvip's defaults are then the better ones. */
const UNSET = /^(0s?)?$/;

export interface Placement {
  readonly advertiseAddress: string;
  readonly bindAddress: string;
  readonly securePort: string;
  readonly adminAddress: string;
}

export interface SidecarFlags {
  readonly args: readonly string[];
  readonly options: ServeOptions;
}

/** Throws if `uvip serve` would refuse the result: better here than in a crash loop on the node. */
export function sidecarFlags(apiserver: Apiserver, placement: Placement, extra: readonly string[]): SidecarFlags {
  const copied = COPIED.flatMap((name) => {
    const values = apiserver.flags.get(name) ?? [];
    return UNSET.test(values.at(-1) ?? '') ? [] : values.map((value) => `--${name}=${value}`);
  });
  const args = [
    `--kubeconfig=${KUBECONFIG}`,
    `--bind-address=${placement.bindAddress}`,
    `--advertise-address=${placement.advertiseAddress}`,
    `--secure-port=${placement.securePort}`,
    `--admin-address=${placement.adminAddress}`,
    ...copied,
    ...extra,
  ];
  const { values, operands, problems } = parseFlags(serveFlags, args);
  problems.push(...operands.map((operand) => `unexpected argument ${JSON.stringify(operand)}`));
  for (const flag of ['advertise-address', 'bind-address'] as const) {
    const address = values[flag];
    if (address && !isNodeAddress(address)) problems.push(`--${flag} ${address} is a loopback or wildcard address`);
  }
  if (problems.length > 0) throw new Error(`the sidecar could not start on this node: ${problems.join('; ')}`);
  return { args, options: values as ServeOptions };
}

/** The apiserver takes loopback on the same port, which rules out the wildcard too. */
export function isNodeAddress(address: string): boolean {
  const loopback = new BlockList();
  loopback.addSubnet('127.0.0.0', 8);
  loopback.addAddress('::1', 'ipv6');
  return isIP(address) !== 0 && !isWildcard(address) && !loopback.check(address, isIPv6(address) ? 'ipv6' : 'ipv4');
}
