// Ways to ask, and to sum up answers, that the routing and discovery tests share.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Endpoint } from './endpoint.ts';
import type { RequestOptions, Response } from './http.ts';

export const AGGREGATED = 'application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList';

/** The outcome of a refusal that client-go repeats. */
export const RETRY = '503 Status with Retry-After';

/** RETRY if it is that in every respect, and otherwise the status code as text. */
export function outcome({ status, headers, json }: Response): string {
  const isStatus = json?.kind === 'Status' && json.code === status;
  return status === 503 && isStatus && /^\d+$/.test(headers['retry-after'] ?? '') ? RETRY : String(status);
}

export function asVersion(version: string): RequestOptions {
  return { headers: { 'x-kubernetes-client-version': version } };
}

/** Reads a path again and again, from before `disruption` until after it, and gives the distinct outcomes, sorted. */
export async function outcomesDuring(endpoint: Endpoint, path: string, disruption: () => Promise<unknown>) {
  const outcomes = new Set<string>();
  const read = async () => outcomes.add(await endpoint.request(path).then(outcome, () => 'no answer'));
  await read();
  const finished = new AbortController();
  const disrupting = disruption().finally(() => finished.abort());
  const reading = async () => {
    while (!finished.signal.aborted) await Promise.all([read(), sleep(20)]);
  };
  await Promise.all([disrupting, reading()]);
  await read();
  return [...outcomes].sort();
}

/** Every `group/version/resource[/subresource]` in aggregated discovery, sorted. */
export async function aggregatedResources(endpoint: Endpoint, { headers }: RequestOptions = {}): Promise<string[]> {
  const names: string[] = [];
  for (const root of ['/api', '/apis']) {
    const { items } = await endpoint.get(root, { headers: { accept: AGGREGATED, ...headers } });
    for (const { metadata, versions } of items) {
      for (const { version, resources = [] } of versions) {
        for (const { resource, subresources = [] } of resources) {
          const name = `${metadata.name ? `${metadata.name}/` : ''}${version}/${resource}`;
          names.push(name, ...subresources.map(({ subresource }: any) => `${name}/${subresource}`));
        }
      }
    }
  }
  return names.sort();
}
