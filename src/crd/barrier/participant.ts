import { hasStatus } from '../../kube/client.ts';
import { isUsable } from '../../routing/view.ts';
import { sleep } from '../../runtime/wait.ts';
import { isGatedName, readRevision, type Revision } from '../crd.ts';
import { ListingCheck } from '../sync/discovery-checks.ts';
import type { Gate } from '../gate/state.ts';
import type { GateCluster } from '../ports.ts';
import { Holds, type HoldsOptions } from './holds.ts';
import { PROTOCOL_PATH, type BarrierResponse, type HoldList, type Operation, type BarrierRequest } from './protocol.ts';

/** How often `settle` stops waiting to check that the apiserver is still healthy, and that the CRD still exists. */
const RECHECK_MS = 500;
const ADOPT_TIMEOUT_MS = 2000;

export interface ParticipantOptions extends HoldsOptions {
  readonly cluster: Pick<GateCluster, 'view' | 'localClient' | 'sidecarClient'>;
  /** Why this CRD's gate hasn't finished. */
  readonly causeOf: (name: string) => string;
}

/** This sidecar's part in a CRD change, whichever sidecar the change goes through. */
export class Participant {
  readonly #options: ParticipantOptions;
  readonly #holds: Holds;
  readonly #listing: ListingCheck;

  constructor(options: ParticipantOptions) {
    this.#options = options;
    this.#holds = new Holds(options);
    this.#listing = new ListingCheck(options.cluster.localClient);
  }

  async answer(
    operation: Operation,
    { crd, id = '', waitMs = 0, sinceGeneration, revision = { uid: '', generation: 0 } }: BarrierRequest,
  ): Promise<BarrierResponse> {
    const deadline = performance.now() + waitMs;
    switch (operation) {
      case 'hold':
        this.#holds.take(crd, id);
        return { state: await this.#drain(crd, deadline) };
      case 'release':
        this.#holds.release(crd, id);
        return { state: 'done' };
      case 'settle':
        return { state: await this.#settle(crd, sinceGeneration ?? Infinity, deadline) };
      case 'confirm':
        return this.#confirm(crd, revision, deadline);
    }
  }

  forget(name: string): void {
    this.#listing.forget(name);
  }

  /**
   * A restart loses the holds that the previous process confirmed, so they are asked for before any gate opens.
   * A peer that doesn't answer has most likely died, and its changes with it.
   */
  async adoptHolds(signal: AbortSignal): Promise<void> {
    const { cluster, log } = this.#options;
    const peers = cluster.view().servers.filter(({ local }) => !local);
    const request = { path: `${PROTOCOL_PATH}/holds`, timeoutMs: ADOPT_TIMEOUT_MS, signal };
    await Promise.all(
      peers.map(async ({ id, hostname }) => {
        try {
          const list = await cluster.sidecarClient(id)?.json<HoldList>(request);
          for (const hold of list?.holds ?? []) {
            if (isGatedName(hold.crd)) this.#holds.take(hold.crd, hold.id);
          }
        } catch (error) {
          log.debug({ peer: hostname, err: error }, 'cannot ask a peer for its holds');
        }
      }),
    );
  }

  get #localIsHealthy(): boolean {
    return this.#options.cluster.view().local.healthy;
  }

  async #drain(name: string, deadline: number): Promise<BarrierResponse['state']> {
    const drained = (gate: Gate) =>
      gate.drained(isUsable(this.#options.cluster.view().local) ? performance.now() : Infinity);
    return (await this.#until(name, drained, deadline - performance.now())) ? 'done' : 'waiting';
  }

  /** The CRD is read here, after the change, so whatever is found includes it. */
  async #settle(name: string, sinceGeneration: number, deadline: number): Promise<BarrierResponse['state']> {
    const { cluster, gates, log, signal } = this.#options;
    let target: Revision | undefined;
    do {
      if (!this.#localIsHealthy) {
        this.#holds.holdUntilCaughtUp(name);
        gates.update(name, (gate) => gate.close());
        return 'done';
      }
      try {
        const current = await readRevision(cluster.localClient, name, signal);
        if (current === undefined) return 'done';
        // The first generation read is the target, or a stream of later changes could keep this from ever finishing.
        if (current.uid !== target?.uid) target = current;
        if (await this.#reach(name, target, Math.min(RECHECK_MS, deadline - performance.now()))) {
          return (gates.get(name)?.unheldGeneration ?? 0) > sinceGeneration ? 'unheld' : 'done';
        }
      } catch (error) {
        if (hasStatus(error, 401, 403)) return 'forbidden';
        log.debug({ crd: name, err: error }, 'cannot confirm a CRD change yet');
        await sleep(100, signal);
      }
    } while (performance.now() < deadline && !signal.aborted);
    return 'waiting';
  }

  async #confirm(name: string, revision: Revision, deadline: number): Promise<BarrierResponse> {
    const { cluster, gates, causeOf, signal } = this.#options;
    do {
      const timeoutMs = Math.min(RECHECK_MS, deadline - performance.now());
      if (!isUsable(cluster.view().local)) {
        this.#holds.holdUntilCaughtUp(name);
        gates.update(name, (gate) => gate.close());
        if (await this.#until(name, (gate) => gate.drained(performance.now()), timeoutMs)) return { state: 'down' };
      } else if (await this.#until(name, (gate) => gate.hasSettled(revision), timeoutMs)) {
        return { state: 'done', cause: gates.get(name)?.unfenced ? causeOf(name) : undefined };
      }
    } while (performance.now() < deadline && !signal.aborted);
    return { state: 'waiting', cause: causeOf(name) };
  }

  async #reach(name: string, target: Revision, timeoutMs: number): Promise<boolean> {
    const { gates, signal } = this.#options;
    if (!(await this.#until(name, (gate) => gate.hasSettled(target), timeoutMs))) return false;
    const crd = gates.get(name)?.crd;
    if (crd?.stage === 'established') await this.#listing.wait(crd, signal);
    return true;
  }

  #until(name: string, condition: (gate: Gate) => boolean, timeoutMs: number): Promise<boolean> {
    return this.#options.gates.until(name, condition, Math.max(0, timeoutMs), this.#options.signal);
  }
}
