import { LRUCache } from 'lru-cache';
import { Backoff, sleep } from '../../runtime/wait.ts';
import { isUsable } from '../../routing/view.ts';
import type { Logger } from '../../runtime/log.ts';
import { hasReached, readRevision } from '../crd.ts';
import type { GateTable } from '../gate/table.ts';
import type { GateCluster } from '../ports.ts';
import { HOLD_TTL_MS } from './protocol.ts';

/** The id of the hold that `holdUntilCaughtUp` takes. It can't clash with a peer's, which is never empty. */
const CATCHING_UP = '';
const REMEMBER_RELEASED_MS = 60_000;

export interface HoldsOptions {
  readonly cluster: Pick<GateCluster, 'view' | 'localClient'>;
  readonly gates: GateTable;
  readonly log: Logger;
  readonly signal: AbortSignal;
}

/** The holds that CRD changes have on this sidecar's gates. */
export class Holds {
  readonly #options: HoldsOptions;
  readonly #expiries = new Map<string, NodeJS.Timeout>();
  /** The ids of released holds. A renewal can be overtaken by the release, and must not close the gate again. */
  readonly #released = new LRUCache<string, true>({ ttl: REMEMBER_RELEASED_MS, ttlAutopurge: true });
  /** By CRD: whether another hold has ended since the CRD was last read. */
  readonly #catchingUp = new Map<string, { again: boolean }>();

  constructor(options: HoldsOptions) {
    this.#options = options;
  }

  /** Takes or renews a hold. */
  take(name: string, id: string): void {
    if (this.#released.has(id)) return;
    const expire = () => {
      this.#options.log.warn({ crd: name }, 'a hold for a CRD change expired');
      this.#end(name, id);
    };
    clearTimeout(this.#expiries.get(id));
    this.#expiries.set(id, setTimeout(expire, HOLD_TTL_MS).unref());
    this.#options.gates.update(name, (gate) => gate.hold(id));
  }

  release(name: string, id: string): void {
    this.#released.set(id, true);
    this.#end(name, id);
  }

  /** Keeps the gate closed until the informer has the CRD as it is now: the change may be in etcd and not seen yet. */
  holdUntilCaughtUp(name: string): void {
    const pending = this.#catchingUp.get(name);
    if (pending) {
      pending.again = true;
      return;
    }
    const task = { again: true };
    this.#catchingUp.set(name, task);
    this.#options.gates.update(name, (gate) => gate.hold(CATCHING_UP));
    void this.#catchUp(name, task);
  }

  #end(name: string, id: string): void {
    clearTimeout(this.#expiries.get(id));
    if (!this.#expiries.delete(id)) return;
    this.holdUntilCaughtUp(name);
    this.#options.gates.update(name, (gate) => gate.release(id));
  }

  async #catchUp(name: string, task: { again: boolean }): Promise<void> {
    const { gates, signal } = this.#options;
    const backoff = new Backoff(50, 1000);
    while (task.again) {
      if (signal.aborted) return;
      task.again = false;
      if (await this.#isCaughtUp(name)) continue;
      task.again = true;
      await sleep(backoff.next(), signal);
    }
    this.#catchingUp.delete(name);
    gates.update(name, (gate) => gate.release(CATCHING_UP));
  }

  async #isCaughtUp(name: string): Promise<boolean> {
    const { cluster, gates, log, signal } = this.#options;
    if (!isUsable(cluster.view().local)) return false;
    try {
      const target = await readRevision(cluster.localClient, name, signal);
      return await gates.until(name, ({ crd }) => (target ? hasReached(crd, target) : !crd), 1000, signal);
    } catch (error) {
      log.debug({ crd: name, err: error }, 'cannot read a held CRD');
      return false;
    }
  }
}
