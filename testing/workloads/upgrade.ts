import { setTimeout as sleep } from 'node:timers/promises';
import { eventually, type Cluster, type Node } from '../index.ts';
import { Client } from './retrying-client.ts';
import { Watcher } from './watcher.ts';

const PAUSE_MS = 200;

/** A reader and a writer of one resource through the balancer, with as many watchers as there are servers. */
export class Workload {
  /** The status of each write, by its serial number. 0 is no answer. */
  readonly writes: number[] = [];
  /** What reads of an object that exists have ended in, other than 200. */
  readonly failedReads: string[] = [];
  readonly watchers: Watcher[];
  readonly #cluster: Cluster;
  readonly #path: string;
  readonly #object: (name: string) => any;
  readonly #batch = crypto.randomUUID().slice(0, 8);
  readonly #created = new Map<string, number>();
  readonly #writing = new AbortController();
  readonly #watching = new AbortController();
  #writer: Promise<unknown> = Promise.resolve();
  #others: Promise<unknown> = Promise.resolve();

  constructor(cluster: Cluster, api: { path: string; object: (name: string) => any }) {
    this.#cluster = cluster;
    this.#path = api.path;
    this.#object = api.object;
    this.watchers = cluster.nodes.map(() => new Watcher(new Client(cluster.balancer, cluster.users.admin), api.path));
  }

  get #witness(): string {
    return `${this.#path}/witness-${this.#batch}`;
  }

  /** The object that readers read is made through `node` as soon as that will take it, and at once read through all. */
  async start(node: Node): Promise<void> {
    const witness = this.#object(`witness-${this.#batch}`);
    await eventually('the first object to be created', () => node.uvip.create(this.#path, witness), { interval: 20 });
    const first = await Promise.all(
      this.#cluster.nodes.map(({ uvip }) => uvip.request(this.#witness, { fresh: true })),
    );
    if (first.some(({ status }) => status === 404)) this.failedReads.push('404');

    const { balancer, users } = this.#cluster;
    const { signal } = this.#watching;
    const reading = this.#read(new Client(balancer, users.adminToken), this.failedReads, signal);
    this.#others = Promise.all([reading, ...this.watchers.map((watcher) => watcher.run(signal))]);
    this.#writer = this.#write(new Client(balancer, users.admin));
  }

  /** Reads through one sidecar, as a client whose connection the balancer made earlier. Gives every failure and refusal. */
  async readThrough({ uvip }: Node, signal: AbortSignal): Promise<string[]> {
    const client = new Client(uvip, this.#cluster.users.admin);
    const failures: string[] = [];
    await this.#read(client, failures, signal);
    return client.refusals > 0 ? [...failures, `${client.refusals} refusals of ${this.#path}`] : failures;
  }

  /** Resolves once another write has been acknowledged. */
  async progress(): Promise<void> {
    const before = this.writes.length;
    await eventually(`a write to ${this.#path}`, () => this.writes.slice(before).includes(201));
  }

  /** Stops, and compares what the clients were told with what is stored. */
  async finish() {
    this.#writing.abort();
    await this.#writer;
    const missed = () => this.watchers.flatMap((watcher) => watcher.missed(this.#created));
    // Running out of time shows in the result.
    await eventually('the watchers to catch up', () => missed().length === 0, { timeout: 30_000 }).catch(() => {});
    await this.abandon();

    const { items } = await this.#cluster.balancer.get(`${this.#path}?labelSelector=batch=${this.#batch}`, {
      fresh: true,
    });
    const copies = (serial: number) => items.filter(({ metadata }) => metadata.labels.serial === String(serial)).length;
    const serials = [...this.writes.keys()];
    return {
      lost: serials.filter((serial) => this.writes[serial] === 201 && copies(serial) === 0),
      appliedTwice: serials.filter((serial) => copies(serial) > 1),
      missedEvents: missed(),
      false404s:
        this.failedReads.filter((failure) => failure === '404').length +
        this.writes.filter((status) => status === 404).length +
        this.watchers.reduce((sum, { notFound }) => sum + notFound, 0),
    };
  }

  async abandon(): Promise<void> {
    this.#writing.abort();
    this.#watching.abort();
    await Promise.all([this.#writer, this.#others]);
  }

  async #read(client: Client, failures: string[], signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      const result = await client.request(this.#witness).then(({ status }) => String(status), String);
      if (result !== '200') failures.push(result);
      await sleep(PAUSE_MS / 2);
    }
    client.close();
  }

  /** With a generated name, a write that is applied twice leaves two objects. */
  async #write(client: Client): Promise<void> {
    while (!this.#writing.signal.aborted) {
      const body = this.#object('');
      const labels = { batch: this.#batch, serial: String(this.writes.length) };
      body.metadata = { ...body.metadata, generateName: 'write-', labels };
      const response = await client.request(this.#path, { method: 'POST', body }).catch(() => undefined);
      this.writes.push(response?.status ?? 0);
      if (response?.status === 201) {
        const { name, resourceVersion } = response.json.metadata;
        this.#created.set(name, Number(resourceVersion));
      }
      await sleep(PAUSE_MS);
    }
    client.close();
  }
}
