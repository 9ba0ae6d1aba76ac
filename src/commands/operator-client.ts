/** How the operator's commands reach the cluster: as kubectl would. */
import { existsSync } from 'node:fs';
import type { RequestOptions } from 'node:https';
import { homedir } from 'node:os';
import { delimiter, dirname, join, resolve } from 'node:path';
import type { KubeConfig } from '@kubernetes/client-node';
import { Pool, ProxyAgent, type Dispatcher } from 'undici';
import { readText } from '../credentials/files.ts';
import { createClient, type KubeClient } from '../kube/client.ts';
import { errorMessage } from '../runtime/log.ts';
import { optional, type Values } from './flags/parse.ts';
import { file, text } from './flags/value-types.ts';

export const operatorFlags = {
  kubeconfig: optional(file, 'The kubeconfig to use. It defaults to $KUBECONFIG, then ~/.kube/config.'),
  context: optional(text('NAME'), "The kubeconfig's context to use, if not its current one."),
};

export async function operatorClient(options: Values<typeof operatorFlags>): Promise<KubeClient> {
  const config = await loadConfig(options.kubeconfig);
  const context = options.context ?? config.getCurrentContext();
  if (!context) throw new Error('the kubeconfig has no current-context: set it, or pass --context');
  if (!config.getContextObject(context))
    throw new Error(`the kubeconfig has no context named ${JSON.stringify(context)}`);
  config.setCurrentContext(context);
  const cluster = config.getCurrentCluster();
  const url = URL.parse(cluster?.server ?? '');
  if (!cluster || !url) throw new Error(`the context ${JSON.stringify(context)} has no cluster with a server URL`);

  let dispatcher: Dispatcher | undefined;
  return createClient(async () => {
    // Asked each time, since a credential plugin's token expires.
    const request: RequestOptions = { headers: {} };
    await config.applyToHTTPSOptions(request);
    const { ca, cert, key, rejectUnauthorized } = request;
    const tls = { ca, cert, key, rejectUnauthorized, servername: cluster.tlsServerName };
    dispatcher ??= cluster.proxyUrl
      ? new ProxyAgent({ uri: cluster.proxyUrl, requestTls: tls }).compose(
          (dispatch) => (call, handler) => dispatch({ ...call, origin: url.origin }, handler),
        )
      : new Pool(url.origin, { connect: tls, allowH2: false });
    const headers = Object.entries(request.headers ?? {}).flatMap(([name, value]) => [name, String(value)]);
    return { dispatcher, headers, pathPrefix: url.pathname.replace(/\/$/, '') };
  });
}

async function loadConfig(flag: string | undefined): Promise<KubeConfig> {
  // Imported here so that `uvip serve` doesn't carry it.
  const { KubeConfig } = await import('@kubernetes/client-node');
  const searched = process.env['KUBECONFIG']?.split(delimiter).filter(Boolean) ?? [];
  if (searched.length === 0) searched.push(join(homedir(), '.kube', 'config'));
  const paths = flag === undefined ? searched.filter(existsSync) : [flag];

  const merged = new KubeConfig();
  if (paths.length === 0) {
    if (!process.env['KUBERNETES_SERVICE_HOST']) {
      throw new Error(`no kubeconfig at ${searched.join(' or ')}: pass --kubeconfig, or set KUBECONFIG`);
    }
    merged.loadFromCluster();
  }
  for (const path of paths) {
    const text = readText(path);
    const one = new KubeConfig();
    try {
      one.loadFromString(text);
    } catch (error) {
      // Further lines would quote the file, which may hold a key.
      throw new Error(`${path} is not a usable kubeconfig: ${errorMessage(error).split('\n')[0]}`, { cause: error });
    }
    one.makePathsAbsolute(dirname(resolve(path)));
    // As in kubectl, the first file to define a name wins: lookups take the first match.
    merged.clusters.push(...one.clusters);
    merged.users.push(...one.users);
    merged.contexts.push(...one.contexts);
    merged.currentContext ||= one.currentContext;
  }
  return merged;
}
