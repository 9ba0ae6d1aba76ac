import { createHash } from 'node:crypto';
import type { V1APIResourceList } from '@kubernetes/client-node';
import { resourceKey, resourceKeys, type GroupDiscovery } from '../../kube/api-discovery.ts';
import type { KubeClient } from '../../kube/client.ts';
import type { Crd } from '../crd.ts';
import { poll } from '../../runtime/poll.ts';

/** Discovery follows within milliseconds, or never: an APIService can take a CRD's group over. */
const TIMEOUT_MS = 2000;
const AGGREGATED_DISCOVERY = 'application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList';

export function storageVersionHash({ group, storage, kind }: Crd): string {
  return createHash('sha256').update(`${group}/${storage}/${kind}`).digest().toString('base64', 0, 8);
}

type Hashes = ReadonlyMap<string, string | undefined>;

/**
 * A second check of the CRDs of one fence. An apiserver that has had to list CRDs again may deal with them out of
 * order, and so pass the fence early. The hash in discovery can't prove a switch, but it can show that one is missing.
 */
export class HashCheck {
  readonly #client: KubeClient;
  /** One read serves all the CRDs of a group version, or a start with many of them would be quadratic. */
  readonly #read = new Map<string, Promise<Hashes>>();

  constructor(client: KubeClient) {
    this.#client = client;
  }

  async wait(crd: Crd, stillWanted: () => boolean, signal: AbortSignal): Promise<void> {
    if (!crd.served.includes(crd.storage)) return;
    const path = `/apis/${crd.group}/${crd.storage}`;
    const agrees = async () => {
      const hashes = this.#read.get(path) ?? this.#readHashes(path, signal);
      this.#read.set(path, hashes);
      let agreed = false;
      try {
        const hash = (await hashes).get(crd.plural);
        agreed = !hash || hash === storageVersionHash(crd);
      } finally {
        // Neither a stale answer nor a failure is kept.
        if (!agreed) this.#read.delete(path);
      }
      return agreed || !stillWanted();
    };
    await poll(agrees, TIMEOUT_MS, signal);
  }

  async #readHashes(path: string, signal: AbortSignal): Promise<Hashes> {
    const { status, body } = await this.#client.send({ path, signal });
    const resources = status === 200 ? (JSON.parse(body.toString()) as V1APIResourceList).resources : [];
    return new Map(resources.map(({ name, storageVersionHash: hash }) => [name, hash]));
  }
}

/** Clients such as kubectl look a resource up before they use it, and discovery trails the handlers a little. */
export class ListingCheck {
  readonly #client: KubeClient;
  #reading: Promise<ReadonlySet<string>> | undefined;
  /** What was last found listed, so that a change of schema alone costs no read. */
  readonly #listed = new Map<string, string>();

  constructor(client: KubeClient) {
    this.#client = client;
  }

  async wait(crd: Crd, signal: AbortSignal): Promise<void> {
    const state = `${crd.uid} ${crd.served.join()}`;
    if (this.#listed.get(crd.name) === state) return;
    this.#listed.delete(crd.name);
    const lists = async () => {
      this.#reading ??= this.#read(signal).finally(() => (this.#reading = undefined));
      const keys = await this.#reading;
      return crd.served.every((version) => keys.has(resourceKey(crd.group, version, crd.plural)));
    };
    await poll(lists, TIMEOUT_MS, signal);
    this.#listed.set(crd.name, state);
  }

  forget(name: string): void {
    this.#listed.delete(name);
  }

  async #read(signal: AbortSignal): Promise<ReadonlySet<string>> {
    const request = { path: '/apis', accept: AGGREGATED_DISCOVERY, signal };
    const { items } = await this.#client.json<{ items: GroupDiscovery[] | null }>(request);
    return resourceKeys(items ?? []);
  }
}
