import { LRUCache } from 'lru-cache';
import { resourceKey } from '../../kube/api-discovery.ts';
import { sleep, Waker } from '../../runtime/wait.ts';
import { ErrorLogger, type Logger } from '../../runtime/log.ts';
import { readRevision } from '../crd.ts';
import type { GateTable } from './table.ts';
import type { GateCluster, Write } from '../ports.ts';

/** Anybody can make up resource names, so they cost the apiserver at most 50 small reads a second. */
const PAUSE_MS = 20;
const FAILURE_PAUSE_MS = 250;
const AGGREGATED_MS = 60_000;

type Cluster = Pick<GateCluster, 'view' | 'localClient'>;

/** Looks up the names of writes that have no gate. The CRD may exist, and the informer just not have seen it yet. */
export class UnknownResources {
  readonly #cluster: Cluster;
  readonly #gates: GateTable;
  readonly #errorLog: ErrorLogger;
  readonly #waker = new Waker();
  /** Names in discovery go first, since nobody can make those up. */
  readonly #discovered = new Set<string>();
  readonly #others = new Set<string>();
  /** Names that are in discovery and have no CRD, so belong to an aggregated API. Writes to them skip the gate. */
  readonly #aggregated = new LRUCache<string, true>({ ttl: AGGREGATED_MS, ttlAutopurge: true });

  constructor(cluster: Cluster, gates: GateTable, log: Logger) {
    this.#cluster = cluster;
    this.#gates = gates;
    this.#errorLog = new ErrorLogger(log, 'cannot look up CRDs', 'looking up CRDs again');
  }

  isAggregated(name: string): boolean {
    return this.#aggregated.has(name);
  }

  /** Asks for a look-up on behalf of a write that is in the wait queue. */
  request(name: string, { info }: Write): void {
    if (!this.#gates.waitQueue.has(name)) return;
    const discovered = this.#cluster.view().sharedKeys.has(resourceKey(info.group, info.version, info.resource));
    (discovered ? this.#discovered : this.#others).add(name);
    this.#waker.wake();
  }

  /** Keeps the queues to the names that writes are waiting for, and notices a CRD's deletion under them. */
  review(name: string): void {
    if (this.#gates.get(name)?.crd) this.#aggregated.delete(name);
    const [waiter] = this.#gates.get(name)?.crd ? [] : this.#gates.waitQueue.waiting(name);
    if (waiter) return this.request(name, waiter.write);
    this.#discovered.delete(name);
    this.#others.delete(name);
  }

  async run(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      const [name] = this.#discovered.size > 0 ? this.#discovered : this.#others;
      if (name === undefined) {
        await this.#waker.sleep(3_600_000, signal);
        continue;
      }
      const discovered = this.#discovered.delete(name);
      this.#others.delete(name);
      try {
        await this.#lookUp(name, discovered, signal);
        this.#errorLog.clear();
      } catch (error) {
        if (signal.aborted) return;
        // The message has the name in it, so each made-up name would be logged as a new cause.
        this.#errorLog.report(String(error).replace(name, 'NAME'));
        await sleep(FAILURE_PAUSE_MS, signal);
      }
      this.review(name);
      await sleep(PAUSE_MS, signal);
    }
  }

  async #lookUp(name: string, discovered: boolean, signal: AbortSignal): Promise<void> {
    // Only writes that were waiting before this read may pass: a later one may follow the CRD's creation.
    const waiters = this.#gates.waitQueue.waiting(name);
    const revision = await readRevision(this.#cluster.localClient, name, signal);
    if (revision !== undefined) return;
    this.#gates.passUnknown(name, waiters);
    if (discovered) this.#aggregated.set(name, true);
  }
}
