/**
 * The sidecar's own kubeconfig. @kubernetes/client-node reads the operator's (commands/operator-client.ts), but importing
 * it would add a third to the sidecar's memory, and it doesn't say which files to watch for changes.
 */
import { dirname, resolve } from 'node:path';
import { parseAllDocuments } from 'yaml';
import type { HostPort } from '../http/address.ts';
import { isObject } from '../runtime/json.ts';
import type { ReadText } from './files.ts';
import { parseCertificates, parseKeyPair, type Certificates, type KeyPair, type Pem } from './pem.ts';

export interface Kubeconfig {
  readonly server: HostPort;
  /** The name that the server's certificate must have. */
  readonly serverName: string;
  readonly authorities: Certificates;
  readonly pair: KeyPair | undefined;
  readonly token: string | undefined;
}

type Fields = Readonly<Record<string, unknown>>;

export function loadKubeconfig(path: string, contextName: string | undefined, read: ReadText): Kubeconfig {
  const config = parseConfig(path, read(path));
  const context = named(config, 'context', contextName ?? currentContext(config));
  const cluster = named(config, 'cluster', field(context, 'cluster'));
  const user = named(config, 'user', field(context, 'user'));

  if (cluster['insecure-skip-tls-verify'] === true) {
    throw new Error(
      'insecure-skip-tls-verify is not supported: uvip sends credentials only to servers it has verified',
    );
  }
  for (const key of ['exec', 'auth-provider', 'username', 'as']) {
    if (user[key])
      throw new Error(`the user has "${key}", but uvip needs a plain client certificate, token or tokenFile`);
  }

  const readRelative = (file: string) => read(resolve(dirname(path), file));
  const authority = pemField(cluster, 'certificate-authority', readRelative);
  if (!authority) throw new Error('the cluster has no certificate-authority or certificate-authority-data');
  const server = parseServer(field(cluster, 'server'));
  const pair = userPair(user, readRelative);
  const token = userToken(user, readRelative);
  if (!pair && !token) throw new Error('the user has no client certificate, token or tokenFile');
  const serverName = field(cluster, 'tls-server-name') ?? server.host;
  return { server, serverName, authorities: parseCertificates(authority), pair, token };
}

function parseConfig(path: string, text: string): Fields {
  // Like kubectl, this reads the first document and ignores any others.
  const [document] = parseAllDocuments(text.replace(/\r\n?/g, '\n'), { merge: true });
  const error = document?.errors[0];
  // The parser's own message quotes the line, which may hold a key.
  if (error)
    throw new Error(
      `${path} is not valid YAML or JSON: ${error.code.toLowerCase().replaceAll('_', ' ')} at line ${error.linePos?.[0].line}`,
    );
  const config: unknown = document?.toJS();
  if (!isObject(config) || !('clusters' in config)) throw new Error(`${path} is not a kubeconfig: it has no clusters`);
  return config;
}

/** Fields are checked as they are used, so that a mistake in another context's user or cluster stops nothing. */
function field(fields: Fields, key: string): string | undefined {
  const value = fields[key];
  if (value === undefined || value === null || value === '') return undefined;
  if (typeof value !== 'string') throw new Error(`"${key}" must be a string: put it in quotes`);
  return value;
}

function entries(config: Fields, kind: string): Fields[] {
  const list = config[`${kind}s`];
  return Array.isArray(list) ? list.filter(isObject) : [];
}

function currentContext(config: Fields): string {
  const contexts = entries(config, 'context');
  const only = contexts.length === 1 ? contexts[0] : undefined;
  const name = field(config, 'current-context') ?? (only && field(only, 'name'));
  if (name === undefined)
    throw new Error(`there are ${contexts.length} contexts and no current-context: set it, or --context`);
  return name;
}

function named(config: Fields, kind: string, name: string | undefined): Fields {
  if (name === undefined) throw new Error(`the context names no ${kind}`);
  const matches = entries(config, kind).filter((entry) => field(entry, 'name') === name);
  if (matches.length !== 1)
    throw new Error(`there is ${matches[0] ? 'more than one' : 'no'} ${kind} named ${JSON.stringify(name)}`);
  const fields = matches[0]?.[kind];
  return isObject(fields) ? fields : {};
}

function parseServer(server: string | undefined): HostPort {
  const url = URL.parse(server?.includes('://') ? server : `https://${server ?? ''}`);
  if (url?.protocol !== 'https:' || url.pathname !== '/') {
    throw new Error(`the cluster's server must be https://HOST:PORT, not ${JSON.stringify(server ?? '')}`);
  }
  return { host: url.hostname.replace(/^\[|\]$/g, ''), port: Number(url.port || 443) };
}

function pemField(fields: Fields, key: string, read: ReadText): Pem | undefined {
  const data = field(fields, `${key}-data`);
  if (data?.includes('-----BEGIN')) throw new Error(`${key}-data must be base64, not PEM text`);
  if (data !== undefined) return { text: Buffer.from(data, 'base64').toString(), source: `${key}-data` };
  const file = field(fields, key);
  return file === undefined ? undefined : { text: read(file), source: file };
}

function userPair(user: Fields, read: ReadText): KeyPair | undefined {
  const cert = pemField(user, 'client-certificate', read);
  const key = pemField(user, 'client-key', read);
  if (cert && key) return parseKeyPair(cert, key);
  if (cert || key) throw new Error('the user needs both a client-certificate and a client-key');
  return undefined;
}

function userToken(user: Fields, read: ReadText): string | undefined {
  const file = field(user, 'tokenFile');
  const token = (file === undefined ? field(user, 'token') : read(file))?.trim();
  if (token !== undefined && !/^[!-~]+$/.test(token)) {
    throw new Error(`the token${file ? ` in ${file}` : ''} must be one word of printable ASCII`);
  }
  return token;
}
