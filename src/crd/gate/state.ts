import { hasReached, type Crd, type Revision } from '../crd.ts';

/** One pass of fence and publication, for the CRD as it was when the pass began. */
export interface Round {
  readonly crd: Crd;
  /** How many times the gate had closed. If it closes again, this round's fence came too early to count. */
  readonly closeCount: number;
  /** The storage version may differ from the last round's. */
  readonly switches: boolean;
}

/**
 * The write gate of one CRD name on one sidecar: close, drain, fence, publish, open. It does no I/O and reads no
 * clock. Its owner reports what happens, asks for a round, does the fence and the publication, and finishes the round.
 */
export class Gate<Write = unknown> {
  /** As the watch last showed it. */
  crd: Crd | undefined;
  /** The last state that the local apiserver is known to have taken in, after all older writes had ended. */
  settled: Crd | undefined;
  /** The last generation seen to change the storage version while no barrier held this gate. */
  unheldGeneration = 0;
  /** Admitted writes that the apiserver hasn't answered. */
  readonly inFlight = new Set<Write>();
  /** Until this time, a write that timed out or lost its connection may still reach etcd. */
  quietAt: number;

  readonly #holds = new Set<string>();
  #closed = true;
  #closeCount = 0;
  #mustDrain = false;
  #failedOpen = false;
  #round: Round | undefined;

  constructor(quietAt: number) {
    this.quietAt = quietAt;
  }

  get open(): boolean {
    return this.#holds.size === 0 && (!this.#closed || this.unfenced);
  }

  get held(): boolean {
    return this.#holds.size > 0;
  }

  /** It has failed open: writes pass without a new round, because the CRD hasn't changed since the last one. */
  get unfenced(): boolean {
    return this.#failedOpen && this.#upToDate;
  }

  /** Somebody is waiting for the admitted writes to end. */
  get draining(): boolean {
    return this.held || (this.#mustDrain && this.crd !== undefined);
  }

  /** Nothing is left to fence or publish. */
  get finished(): boolean {
    return !this.#closed && this.#upToDate;
  }

  get #upToDate(): boolean {
    return sameState(this.settled, this.crd);
  }

  /** `undefined` means that there is no such CRD. */
  observe(crd: Crd | undefined): void {
    const before = this.crd;
    this.crd = crd;
    if (crd === undefined || before?.uid !== crd.uid) {
      this.settled = undefined;
      this.unheldGeneration = 0;
      // A first generation has no older version to write in, but writes to a deleted CRD of this name may still run.
      this.#mustDrain ||= before !== undefined || (crd?.generation ?? 0) > 1;
      this.close();
      return;
    }
    const switched = before.storage !== crd.storage;
    // A relist can skip generations, and v1 → v2 → v1 looks like no change.
    const skipped = crd.generation !== before.generation && crd.generation !== before.generation + 1;
    if (switched && !this.held) this.unheldGeneration = crd.generation;
    if (switched || skipped) this.#mustDrain = true;
    if (switched || skipped || before.stage !== crd.stage) this.close();
  }

  /** Only a round that begins after this opens it again. */
  close(): void {
    this.#closed = true;
    this.#failedOpen = false;
    this.#closeCount++;
  }

  hold(id: string): void {
    this.#holds.add(id);
  }

  release(id: string): void {
    this.#holds.delete(id);
  }

  drained(now: number): boolean {
    return this.inFlight.size === 0 && now >= this.quietAt;
  }

  wantsRound(now: number): boolean {
    if (this.crd === undefined || this.crd.stage === 'pending' || this.finished) return false;
    if (this.#round && this.isValid(this.#round) && sameState(this.#round.crd, this.crd)) return false;
    return !this.#mustDrain || this.drained(now);
  }

  /** The fence must start after this. */
  beginRound(now: number): Round | undefined {
    if (this.crd === undefined || !this.wantsRound(now)) return undefined;
    this.#round = { crd: this.crd, closeCount: this.#closeCount, switches: this.#closed && !this.#upToDate };
    return this.#round;
  }

  /** A change that leaves the gate open doesn't void a round, so that a stream of them can't starve it. */
  isValid(round: Round): boolean {
    return round.closeCount === this.#closeCount;
  }

  abandonRound(round: Round): void {
    if (this.#round === round) this.#round = undefined;
  }

  finishRound(round: Round): void {
    this.abandonRound(round);
    if (!this.isValid(round)) return;
    this.settled = round.crd;
    this.#closed = false;
    this.#failedOpen = false;
    this.#mustDrain = false;
  }

  /** An earlier process finished a round for `crd`, so it left no write of an older version running. */
  inherit(crd: Crd): void {
    if (this.settled !== undefined || !sameState(crd, this.crd)) return;
    this.settled = crd;
    this.#mustDrain = false;
  }

  /** Gives up waiting for the round, if the CRD hasn't changed since the last one. */
  failOpen(): void {
    if (this.#closed && !this.#mustDrain && this.#upToDate) this.#failedOpen = true;
  }

  /** Whether every later request to the local apiserver sees `target`, or never will because its names are taken. */
  hasSettled(target: Revision): boolean {
    if (!hasReached(this.crd, target)) return false;
    return (
      this.crd?.stage === 'rejected' || (hasReached(this.settled, target) && this.settled?.stage === 'established')
    );
  }
}

function sameState(a: Crd | undefined, b: Crd | undefined): boolean {
  return a !== undefined && a.uid === b?.uid && a.generation === b.generation && a.stage === b.stage;
}
