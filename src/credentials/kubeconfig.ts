/** The sidecar's own kubeconfig, which may use only what is safe without an operator at hand. */
import type { HostPort } from '../http/address.ts';
import type { ReadText } from './files.ts';
import { bearerToken, clientPair, findEntry, parseKubeconfig, type Section } from './kubeconfig-file.ts';
import { parseCertificates, type Certificates, type KeyPair } from './pem.ts';

export interface Kubeconfig {
  readonly server: HostPort;
  /** The name that the server's certificate must have. */
  readonly serverName: string;
  readonly authorities: Certificates;
  readonly pair: KeyPair | undefined;
  readonly token: string | undefined;
}

export function loadKubeconfig(path: string, contextName: string | undefined, read: ReadText): Kubeconfig {
  const config = parseKubeconfig(path, read(path));
  if (!('clusters' in config.fields)) throw new Error(`${path} is not a kubeconfig: it has no clusters`);
  const context = findEntry([config], 'context', contextName ?? currentContext(config));
  const cluster = findEntry([config], 'cluster', context.text('cluster'));
  const user = findEntry([config], 'user', context.text('user'));

  if (cluster.fields['insecure-skip-tls-verify'] === true) {
    throw new Error(
      'insecure-skip-tls-verify is not supported: uvip sends credentials only to servers it has verified',
    );
  }
  for (const key of ['exec', 'auth-provider', 'username', 'as']) {
    if (user.fields[key])
      throw new Error(`the user has "${key}", but uvip needs a plain client certificate, token or tokenFile`);
  }

  const authority = cluster.pem('certificate-authority', read);
  if (!authority) throw new Error('the cluster has no certificate-authority or certificate-authority-data');
  const server = parseServer(cluster.text('server'));
  const pair = clientPair(user, read);
  const token = bearerToken(user, read);
  if (!pair && !token) throw new Error('the user has no client certificate, token or tokenFile');
  const serverName = cluster.text('tls-server-name') ?? server.host;
  return { server, serverName, authorities: parseCertificates(authority), pair, token };
}

function currentContext(config: Section): string {
  const contexts = config.sections('contexts');
  const name = config.text('current-context') ?? (contexts.length === 1 ? contexts[0]?.text('name') : undefined);
  if (name === undefined)
    throw new Error(`there are ${contexts.length} contexts and no current-context: set it, or --context`);
  return name;
}

function parseServer(server: string | undefined): HostPort {
  const url = URL.parse(server?.includes('://') ? server : `https://${server ?? ''}`);
  if (url?.protocol !== 'https:' || url.pathname !== '/') {
    throw new Error(`the cluster's server must be https://HOST:PORT, not ${JSON.stringify(server ?? '')}`);
  }
  return { host: url.hostname.replace(/^\[|\]$/g, ''), port: Number(url.port || 443) };
}
