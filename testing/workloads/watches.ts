// Watches in every form, a writer that keeps them busy, and their comparison with etcd's own history.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Test } from 'tap';
import { DecodedWatch } from '../clients/watch-decoder.ts';
import { CRDS, widgets } from '../fixtures/faults.ts';
import { eventually, type Cluster, type Endpoint, type Node, type RequestOptions } from '../index.ts';

export const CBOR = '--feature-gates=CBORServingAndStorage=true';
const NAMESPACE = 'watched';
const WIDGETS = widgets();
const PROTOBUF = 'application/vnd.kubernetes.protobuf';
const METADATA = ';as=PartialObjectMetadata;g=meta.k8s.io;v=v1';

export const RESOURCES = {
  configmaps: { root: '/api/v1', key: '/registry/configmaps', type: {} },
  widgets: {
    root: '/apis/example.com/v1',
    key: '/registry/example.com/widgets',
    type: { apiVersion: 'example.com/v1', kind: 'Widget' },
  },
};
type Resource = keyof typeof RESOURCES;

export const collection = (resource: Resource, verb = '') =>
  `${RESOURCES[resource].root}${verb}/namespaces/${NAMESPACE}/${resource}`;

interface Form {
  query?: string;
  accept?: string;
  oldPath?: boolean;
  /** It starts with the existing objects. */
  initial?: boolean;
  builtInOnly?: boolean;
}

const FORMS: Record<string, Form> = {
  'from a version': {},
  'with bookmarks': { query: 'allowWatchBookmarks=true&timeoutSeconds=3000' },
  'without a version': { initial: true },
  'from version 0': { initial: true, query: 'resourceVersion=0' },
  'with selectors': { query: 'labelSelector=kind%3Dwatched&fieldSelector=metadata.name!%3Dother' },
  'on the old path': { oldPath: true },
  'as a Table': { accept: 'application/json;as=Table;g=meta.k8s.io;v=v1' },
  'metadata only': { accept: `application/json${METADATA}` },
  'metadata only, in protobuf': { accept: PROTOBUF + METADATA },
  'in protobuf': { accept: PROTOBUF, builtInOnly: true },
  'in CBOR': { accept: 'application/cbor' },
};
const STREAMING_LIST: Form = {
  initial: true,
  query: 'sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true',
};

export class WatchedCollections {
  readonly watches: { name: string; resource: Resource; form: Form; watch: DecodedWatch }[] = [];
  readonly #cluster: Cluster;
  readonly #writer: Endpoint;
  #since = 0;
  #round = 0;

  /** `writer` must stay up. */
  static async create(cluster: Cluster, writer: Endpoint): Promise<WatchedCollections> {
    const made = new WatchedCollections(cluster, writer);
    await writer.create('/api/v1/namespaces', { metadata: { name: NAMESPACE } });
    await writer.create(CRDS, WIDGETS.crd);
    for (const name of ['first', 'second']) await made.#each((resource) => made.#create(resource, name));
    // A custom resource's cache starts at the first request for it.
    await eventually(
      'the cache of widgets',
      async () =>
        (await writer.request(`${collection('widgets')}?watch=1&timeoutSeconds=1&resourceVersion=0`)).status === 200,
    );
    return made;
  }

  private constructor(cluster: Cluster, writer: Endpoint) {
    this.#cluster = cluster;
    this.#writer = writer;
  }

  /** Opens each form over HTTP/2 with a certificate and over HTTP/1.1 with a token, or the other way round. */
  async open(
    node: Node,
    { streamingLists = false, headers = {} }: { streamingLists?: boolean; headers?: RequestOptions['headers'] } = {},
  ) {
    const { admin, adminToken } = this.#cluster.users;
    this.#since ||= await this.#cluster.etcd.revision();
    const forms = Object.entries({ ...FORMS, ...(streamingLists && { 'as a streaming list': STREAMING_LIST }) });
    await this.#each(async (resource) => {
      for (const [index, [formName, form]] of forms.entries()) {
        if (form.builtInOnly && resource === 'widgets') continue;
        const query = [form.oldPath ? '' : 'watch=1', form.initial ? '' : `resourceVersion=${this.#since}`, form.query];
        const path = `${collection(resource, form.oldPath ? '/watch' : '')}?${query.filter(Boolean).join('&')}`;
        for (const http2 of [true, false]) {
          const as = http2 === (index % 2 === 0) ? admin : adminToken;
          const options = {
            as,
            http2,
            fresh: true,
            headers: { accept: form.accept ?? 'application/json', ...headers },
          };
          const name = `${resource} ${formName}, on ${node.name} over HTTP/${http2 ? 2 : 1.1}, ${JSON.stringify(headers)}`;
          const response = await eventually(`${name} to open`, async () => {
            const opened = await node.uvip.open(path, options);
            if (opened.status === 200) return opened;
            opened.close();
            throw new Error(`it got ${opened.status}`);
          });
          this.watches.push({ name, resource, form, watch: new DecodedWatch(response) });
        }
      }
    });
  }

  /** Creates, changes and deletes objects from before `disruption` until after it. */
  async writeDuring(disruption: () => Promise<unknown>, pauseMs = 50): Promise<void> {
    await this.write();
    const over = new AbortController();
    const writing = async () => {
      while (!over.signal.aborted) await Promise.all([this.write(), sleep(pauseMs)]);
    };
    await Promise.all([disruption().finally(() => over.abort()), writing()]);
  }

  /** One object's whole life, in each collection. Gives the revisions of the deletions. */
  async write(): Promise<Record<string, number>> {
    const name = `round-${++this.#round}`;
    const last = {};
    await this.#each(async (resource) => {
      const path = `${collection(resource)}/${name}`;
      // A write that is cut off by the fault may or may not be applied. etcd's history says which.
      await eventually('a create', () => this.#create(resource, name).catch((error) => /: 409 /.test(error.message)));
      // Large enough to span several frames.
      const change = { metadata: { annotations: { pad: 'x'.repeat(this.#round % 5 === 0 ? 40_000 : 10) } } };
      await eventually('a change', () => this.#writer.patch(path, change));
      await eventually('a deletion', async () =>
        [200, 404].includes((await this.#writer.request(path, { method: 'DELETE' })).status),
      );
      const { metadata } = await eventually('a change', () =>
        this.#writer.patch(`${collection(resource)}/first`, { metadata: { annotations: { name } } }),
      );
      last[resource] = Number(metadata.resourceVersion);
    });
    return last;
  }

  /** Every watch is still open, and has had exactly the changes in etcd, after each initial event once. */
  async check(t: Test, when: string): Promise<void> {
    const last = await this.write();
    const wrong: string[] = [];
    await this.#each(async (resource) => {
      const history = await this.#cluster.etcd.history(
        `${RESOURCES[resource].key}/${NAMESPACE}/`,
        this.#since,
        last[resource],
      );
      for (const { name, form, watch } of this.watches.filter((each) => each.resource === resource)) {
        const changes = () => watch.changesAfter(this.#since);
        await eventually(`${name} to catch up`, () => watch.outcome || changes().includes(history.at(-1)!));
        const initial = watch.events.filter(
          ({ type, resourceVersion }) => type === 'ADDED' && Number(resourceVersion) <= this.#since,
        );
        const distinct = new Set(initial.map(({ resourceVersion }) => resourceVersion)).size;
        const faults = {
          [`it ${watch.outcome}`]: watch.outcome,
          [`its events were ${changes().join()}, not ${history.join()}`]: changes().join() !== history.join(),
          'its initial events are wrong': initial.length !== distinct || Boolean(form.initial) !== distinct >= 2,
          'it got a bookmark':
            !form.query?.includes('Bookmarks') && watch.events.some(({ type }) => type === 'BOOKMARK'),
          'its first Table has no columns': form.accept?.includes('Table') && !watch.events[0].object.columnDefinitions,
        };
        for (const [fault, found] of Object.entries(faults)) if (found) wrong.push(`${name}: ${fault.slice(0, 300)}`);
      }
    });
    t.same(wrong.slice(0, 10), [], `${this.watches.length} watches, ${when}`);
  }

  close(): void {
    for (const { watch } of this.watches.splice(0)) watch.response.close();
    this.#since = 0;
  }

  #create(resource: Resource, name: string) {
    return this.#writer.create(collection(resource), {
      ...RESOURCES[resource].type,
      metadata: { name, labels: { kind: 'watched' } },
    });
  }

  #each(action: (resource: Resource) => Promise<unknown>) {
    return Promise.all((Object.keys(RESOURCES) as Resource[]).map(action));
  }
}

/** Waits until none of a sidecar's watches is on a peer, or waiting. */
export async function watchesAreHome({ name, sidecar }: Node, timeout?: number): Promise<void> {
  await eventually(
    `the watches of ${name} to come home`,
    async () => {
      const metrics = await sidecar.metrics();
      const away = metrics.sum('uvip_watches') - metrics.sum('uvip_watches', { route: 'local' });
      if (away > 0) throw new Error(`${away} are away`);
      return true;
    },
    { timeout },
  );
}
