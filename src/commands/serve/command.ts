import { checkCredentials } from '../../credentials/credentials.ts';
import { isWildcard } from '../../http/address.ts';
import { runSidecar } from '../../sidecar.ts';
import { defineCommand } from '../define-command.ts';
import { serveFlags, type ServeOptions } from './flags.ts';
import { sidecarOptions } from './options.ts';

export const serve = defineCommand({
  name: 'serve',
  summary: 'Run the sidecar in front of one kube-apiserver',
  details: 'Flags that kube-apiserver has too mean the same here. Files are read again when they change.',
  flags: serveFlags,
  check: (options) => [...checkSettings(options), ...checkCredentials(options)],
  async run(options, _operands, signal) {
    await runSidecar(sidecarOptions(options), signal);
    return 0;
  },
});

function checkSettings(options: Partial<ServeOptions>): string[] {
  const problems: string[] = [];
  const advertised = 'advertise-address' in options && (options['advertise-address'] ?? options['bind-address']);
  if (advertised && isWildcard(advertised)) {
    problems.push(`--advertise-address must be set to an address that peers can reach, which ${advertised} is not`);
  }
  const suites = options['tls-cipher-suites'] ?? [];
  if (suites.length > 0 && !suites.some(Boolean) && options['tls-min-version'] === 'TLSv1.2') {
    problems.push('--tls-cipher-suites has no usable TLS 1.2 suite: add one, or set --tls-min-version=VersionTLS13');
  }
  return problems;
}
