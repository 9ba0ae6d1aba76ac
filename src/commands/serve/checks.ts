/** Mistakes in how the flags of `uvip serve` go together. No file is read. */
import { isIP } from 'node:net';
import { isWildcard } from '../../http/address.ts';
import type { ServeOptions } from './flags.ts';

/** A flag that didn't parse is missing from `options`, and has had its own message. */
export function checkSettings(options: Partial<ServeOptions>): string[] {
  const problems = checkApiserver(options);
  const stated = 'advertise-address' in options && 'advertise-address-from' in options;
  const advertised = stated && (options['advertise-address'] ?? options['bind-address']);
  const fromManifest = options['advertise-address'] === undefined && options['advertise-address-from'] !== undefined;
  if (advertised && !fromManifest && isWildcard(advertised)) {
    problems.push(`--advertise-address must be set to an address that peers can reach, which ${advertised} is not`);
  }
  const suites = options['tls-cipher-suites'] ?? [];
  if (suites.length > 0 && !suites.some(Boolean) && options['tls-min-version'] === 'TLSv1.2') {
    problems.push('--tls-cipher-suites has no usable TLS 1.2 suite: add one, or set --tls-min-version=VersionTLS13');
  }
  return problems;
}

function checkApiserver(options: Partial<ServeOptions>): string[] {
  if (!('apiserver' in options && 'kubeconfig' in options)) return [];
  const { apiserver, kubeconfig } = options;
  if (!apiserver) {
    if (!kubeconfig) return ['--kubeconfig is required, unless --apiserver is given'];
    return options['apiserver-ca-file'] ? ['--apiserver-ca-file needs --apiserver: a kubeconfig has its own CA'] : [];
  }
  if (kubeconfig ?? options.context) return ['--apiserver takes the place of --kubeconfig and --context'];
  if (apiserver.port !== options['secure-port']) return [];
  if (!isIP(apiserver.host) || isWildcard(apiserver.host)) {
    return ['--apiserver shares --secure-port, so it must name the one IP address that the apiserver binds'];
  }
  const own = (['bind-address', 'advertise-address'] as const).filter((flag) => options[flag] === apiserver.host);
  return own.map((flag) => `--${flag} is the apiserver's address, ${apiserver.host}, where uvip can't be reached`);
}
