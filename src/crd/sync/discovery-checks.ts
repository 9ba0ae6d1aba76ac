import { createHash } from 'node:crypto';
import type { V1APIResourceList, V1APIServiceList } from '@kubernetes/client-node';
import { firstHeader } from '../../http/headers.ts';
import { groupName, resourceKey, resourceKeys, type GroupDiscovery } from '../../kube/api-discovery.ts';
import { parseReply, type KubeClient } from '../../kube/client.ts';
import { poll } from '../../runtime/poll.ts';
import { unlessMissing, type Crd } from '../crd.ts';
import type { GateCluster } from '../ports.ts';

/** Discovery follows within milliseconds, unless the apiserver is far behind or an APIService has the CRD's group. */
const TIMEOUT_MS = 2000;
const AGGREGATED_DISCOVERY = 'application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList';

/** From 1.35 an apiserver can merge its peers' discovery into its own, which would hide that it is behind. */
function ownView(mediaType: string): string {
  return `${mediaType};profile=nopeer,${mediaType}`;
}

export function storageVersionHash({ group, storage, kind }: Crd): string {
  return createHash('sha256').update(`${group}/${storage}/${kind}`).digest().toString('base64', 0, 8);
}

type Hashes = ReadonlyMap<string, string | undefined>;
type Cluster = Pick<GateCluster, 'view' | 'localClient'>;

/**
 * A second check after the fence. An apiserver that has had to list CRDs again may deal with them out of order, and so
 * pass the fence early. The hash in discovery can't prove a switch, but it can show that one is missing.
 */
export class HashCheck {
  readonly #cluster: Cluster;
  /** One read serves all the CRDs of a group version, or a start with many of them would be quadratic. */
  readonly #read = new Map<string, Promise<Hashes>>();

  constructor(cluster: Cluster) {
    this.#cluster = cluster;
  }

  /** What was read before a fence says nothing of the changes that it covers. */
  reset(): void {
    this.#read.clear();
  }

  /** Rejects unless discovery soon shows the CRD with its storage version, or never could. */
  async wait(crd: Crd, stillWanted: () => boolean, signal: AbortSignal): Promise<void> {
    try {
      const agrees = async () => !stillWanted() || (await this.#compare(crd, signal)) === 'agrees';
      if (await poll(agrees, TIMEOUT_MS, signal)) return;
      throw new Error(`it does not show storage version ${crd.storage} yet`);
    } catch (error) {
      if (!(await this.#hasAPIService(crd, signal))) throw error;
    }
  }

  /** Whether discovery shows another storage version. An answer that can't be had doesn't. */
  async contradicts(crd: Crd, signal: AbortSignal): Promise<boolean> {
    return (await this.#compare(crd, signal).catch(() => undefined)) === 'differs';
  }

  async #compare(crd: Crd, signal: AbortSignal): Promise<'agrees' | 'differs' | 'missing'> {
    const version = listedVersion(crd);
    if (version === undefined || crd.stage !== 'established' || this.#isBuiltIn(crd.group)) return 'agrees';
    const path = `/apis/${crd.group}/${version}`;
    const reading = this.#read.get(path) ?? this.#readHashes(path, signal);
    this.#read.set(path, reading);
    let agrees = false;
    try {
      const hashes = await reading;
      if (!hashes.has(crd.plural)) return 'missing';
      const hash = hashes.get(crd.plural);
      // A storage version that isn't served has no hash.
      agrees = !hash || hash === storageVersionHash(crd);
      return agrees ? 'agrees' : 'differs';
    } finally {
      // Neither a stale answer nor a failure is kept.
      if (!agrees && this.#read.get(path) === reading) this.#read.delete(path);
    }
  }

  async #readHashes(path: string, signal: AbortSignal): Promise<Hashes> {
    const request = { path, accept: ownView('application/json'), signal };
    const list = await unlessMissing(this.#cluster.localClient.json<V1APIResourceList>(request));
    return new Map(list?.resources.map(({ name, storageVersionHash: hash }) => [name, hash]));
  }

  /** The apiserver answers for the whole of such a group itself, so it never serves the CRD, in any version. */
  #isBuiltIn(group: string): boolean {
    return this.#cluster.view().local.catalog?.groups.some((other) => groupName(other) === group) ?? false;
  }

  /** Another server then answers for that group version, discovery included. */
  async #hasAPIService(crd: Crd, signal: AbortSignal): Promise<boolean> {
    const selector = `metadata.name%3D${listedVersion(crd)}.${crd.group}`;
    const path = `/apis/apiregistration.k8s.io/v1/apiservices?fieldSelector=${selector}`;
    const { items } = await this.#cluster.localClient.json<V1APIServiceList>({ path, signal });
    return items.some(({ spec }) => spec?.service);
  }
}

function listedVersion({ served, storage }: Crd): string | undefined {
  return served.includes(storage) ? storage : served[0];
}

/** Clients such as kubectl look a resource up before they use it, and `/apis` trails the handlers a little. */
export class ListingCheck {
  readonly #client: KubeClient;
  #reading: Promise<void> | undefined;
  #last: { readonly etag: string | undefined; readonly keys: ReadonlySet<string> } | undefined;
  /** By gate: what was last found listed, so that a change of schema alone costs no read. */
  readonly #listed = new WeakMap<object, string>();

  constructor(client: KubeClient) {
    this.#client = client;
  }

  /** It gives up in time, since the promises are about the CRD's objects, which are served already. */
  async wait(gate: object, crd: Crd, signal: AbortSignal): Promise<void> {
    const state = `${crd.uid} ${crd.served.join()}`;
    if (this.#listed.get(gate) === state) return;
    this.#listed.delete(gate);
    const lists = async () => {
      await (this.#reading ??= this.#read(signal).finally(() => (this.#reading = undefined)));
      return crd.served.every((version) => this.#last?.keys.has(resourceKey(crd.group, version, crd.plural)));
    };
    await poll(lists, TIMEOUT_MS, signal);
    this.#listed.set(gate, state);
  }

  async #read(signal: AbortSignal): Promise<void> {
    const headers = this.#last?.etag === undefined ? [] : ['if-none-match', this.#last.etag];
    const request = { path: '/apis', accept: ownView(AGGREGATED_DISCOVERY), headers, signal };
    const reply = await this.#client.send(request);
    if (reply.status === 304) return;
    const { items } = parseReply<{ items: GroupDiscovery[] | null }>(request, reply);
    this.#last = { etag: firstHeader(reply.headers, 'etag'), keys: resourceKeys(items ?? []) };
  }
}
