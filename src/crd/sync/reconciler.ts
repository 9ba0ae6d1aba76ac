import { Backoff, sleep, Waker } from '../../runtime/wait.ts';
import { errorMessage, ErrorLogger, type Logger } from '../../runtime/log.ts';
import { HashCheck } from './discovery-checks.ts';
import { Fence } from './fence.ts';
import type { Gate, Round } from '../gate/state.ts';
import type { GateTable } from '../gate/table.ts';
import { Workqueue } from '../../runtime/workqueue.ts';
import type { Crd } from '../crd.ts';
import type { FenceMetadata, GateCluster } from '../ports.ts';
import { crdNameOf, storageVersionName } from '../storageversion/format.ts';
import { Publisher } from '../storageversion/publisher.ts';

/** While the apiserver's identity Lease is missing, the controller manager undoes every repair. This paces them. */
const REPAIR_PAUSE_MS = 500;

export interface ReconcilerOptions {
  readonly cluster: Pick<GateCluster, 'view' | 'localClient' | 'storageVersions' | 'onStorageVersionChange'>;
  readonly gates: GateTable;
  readonly log: Logger;
  /** Whether the local apiserver is healthy, and its CRDs have been listed since it started. */
  readonly isSynced: () => boolean;
  readonly fenceMetadata: FenceMetadata | undefined;
}

/** Takes drained gates through the fence and publication, and keeps what was published right. */
export class Reconciler {
  readonly #options: ReconcilerOptions;
  readonly #publisher: Publisher;
  readonly #workqueue: Workqueue;
  readonly #publishErrorLog: ErrorLogger;
  readonly #fenceWaker = new Waker();
  readonly #repairWaker = new Waker();
  readonly #toFence = new Set<string>();
  readonly #toCheck = new Set<string>();
  /** The last error of each CRD whose publication is failing. */
  readonly #failing = new Map<string, string>();
  #fenceError: string | undefined;

  constructor(options: ReconcilerOptions) {
    const { cluster, gates, log } = options;
    this.#options = options;
    this.#publisher = new Publisher(cluster);
    this.#publishErrorLog = new ErrorLogger(
      log,
      'cannot publish a storage version',
      'publishing storage versions again',
    );
    this.#workqueue = new Workqueue({
      concurrency: 4,
      urgent: () => gates.awaited(),
      onError: (name, error) => this.#failed(name, error),
    });
  }

  review(name: string, gate: Gate): void {
    if (gate.crd === undefined) {
      this.#workqueue.delete(name);
      this.#toFence.delete(name);
      this.#recovered(name);
    } else if (gate.wantsRound(performance.now())) {
      this.#toFence.add(name);
      this.#fenceWaker.wake();
    }
  }

  /** What last kept a round for this CRD from finishing, if that still holds. */
  failureOf(name: string): string | undefined {
    if (this.#fenceError !== undefined) return `the fence fails: ${this.#fenceError}`;
    const error = this.#failing.get(name);
    return error === undefined ? undefined : `publishing its StorageVersion fails: ${error}`;
  }

  /** For when `isSynced` may have become true. */
  wake(): void {
    this.#fenceWaker.wake();
    this.#repairWaker.wake();
  }

  async run(signal: AbortSignal): Promise<void> {
    const { cluster, gates } = this.#options;
    cluster.onStorageVersionChange((name) => {
      if (name === undefined) for (const { crd } of gates.known()) this.#check(crd.name);
      else this.#check(crdNameOf(name));
    });
    await Promise.all([this.#fenceAll(signal), this.#repairAll(signal), this.#workqueue.run(signal)]);
  }

  async #fenceAll(signal: AbortSignal): Promise<void> {
    const { cluster, gates, log, isSynced } = this.#options;
    const errorLog = new ErrorLogger(log, 'cannot fence CRD changes', 'fencing CRD changes again');
    const fenceFailed = (error: unknown) => {
      this.#fenceError = errorMessage(error);
      errorLog.report(error);
    };
    const onSlow = () => fenceFailed('the apiserver is far behind with CRD changes');
    const fence = new Fence(cluster.localClient, cluster.view().local.id, onSlow, this.#options.fenceMetadata);
    const backoff = new Backoff(50, 2000);
    while (!signal.aborted) {
      const rounds = isSynced() ? this.#beginRounds() : [];
      if (rounds.length === 0) {
        await this.#fenceWaker.sleep(3_600_000, signal);
        continue;
      }
      try {
        await fence.pass(signal);
      } catch (error) {
        if (signal.aborted) return;
        gates.metrics.fences.inc({ result: 'failed' });
        fenceFailed(error);
        for (const [gate, round] of rounds) gates.update(round.crd.name, () => gate.abandonRound(round));
        await sleep(backoff.next(), signal);
        continue;
      }
      gates.metrics.fences.inc({ result: 'passed' });
      this.#fenceError = undefined;
      errorLog.clear();
      backoff.reset();
      const hashes = new HashCheck(cluster.localClient);
      for (const [gate, round] of rounds) {
        this.#workqueue.set(round.crd.name, (jobSignal) => this.#finish(gate, round, hashes, jobSignal));
      }
    }
  }

  #beginRounds(): [Gate, Round][] {
    const rounds: [Gate, Round][] = [];
    for (const name of this.#toFence) {
      const gate = this.#options.gates.get(name);
      const round = gate?.beginRound(performance.now());
      if (gate && round) rounds.push([gate, round]);
    }
    this.#toFence.clear();
    return rounds;
  }

  async #finish(gate: Gate, round: Round, hashes: HashCheck, signal: AbortSignal): Promise<void> {
    const { crd } = round;
    const isValid = () => gate.isValid(round);
    if (round.switches && isValid()) await hashes.wait(crd, isValid, signal);
    if (!isValid()) return;
    await this.#publish(crd, signal);
    this.#options.gates.update(crd.name, () => gate.finishRound(round));
    // Repairs skip a gate that isn't finished, so they missed any change to the StorageVersion since our write.
    this.#check(crd.name);
  }

  async #publish(crd: Crd, signal: AbortSignal): Promise<void> {
    const result = await this.#publisher.publish(crd, signal);
    this.#options.gates.metrics.publications.inc({ result });
    this.#recovered(crd.name);
    if (result !== 'written') return;
    const { name, storage, generation } = crd;
    this.#options.log.info({ crd: name, storage, generation }, 'published a storage version');
  }

  #check(name: string): void {
    if (this.#options.gates.get(name)?.crd === undefined) return;
    this.#toCheck.add(name);
    this.#repairWaker.wake();
  }

  async #repairAll(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      await this.#repairWaker.sleep(3_600_000, signal);
      // This also gives the watch time to show our own writes.
      await sleep(REPAIR_PAUSE_MS, signal);
      if (!this.#options.isSynced()) continue;
      const names = [...this.#toCheck];
      this.#toCheck.clear();
      for (const name of names) {
        if (this.#toRepair(name) === undefined) continue;
        // A repair under way may have read the object before this change, so it is checked again later.
        if (this.#workqueue.has(name)) this.#check(name);
        else this.#workqueue.set(name, (jobSignal) => this.#repair(name, jobSignal));
      }
    }
  }

  /** A gate that isn't finished will publish anyway, and the garbage collector may take a terminating CRD's object. */
  #toRepair(name: string): Crd | undefined {
    const gate = this.#options.gates.get(name);
    const crd = gate?.finished ? gate.crd : undefined;
    return crd && !crd.terminating && this.#publisher.isOutOfDate(crd) ? crd : undefined;
  }

  async #repair(name: string, signal: AbortSignal): Promise<void> {
    const crd = this.#toRepair(name);
    if (crd) await this.#publish(crd, signal);
    else this.#recovered(name);
  }

  /** One cause that stops many CRDs is logged once. The metrics name the gates that it keeps closed. */
  #failed(name: string, error: unknown): void {
    const { gates, log } = this.#options;
    gates.metrics.publications.inc({ result: 'failed' });
    log.debug({ crd: name, err: error }, 'publication failed');
    const crd = gates.get(name)?.crd;
    if (crd === undefined) return;
    this.#failing.set(name, errorMessage(error));
    const [first] = this.#failing.keys();
    if (first === name) this.#publishErrorLog.report(`${storageVersionName(crd)}: ${errorMessage(error)}`);
  }

  #recovered(name: string): void {
    if (this.#failing.delete(name) && this.#failing.size === 0) this.#publishErrorLog.clear();
  }
}
