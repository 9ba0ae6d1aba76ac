import type { Registry } from 'prom-client';
import type { Logger } from '../../runtime/log.ts';
import type { Crd } from '../crd.ts';
import type { Capacity } from './fair-queue.ts';
import { Gate } from './state.ts';
import { createGateMetrics, type Census, type GateMetrics } from '../metrics.ts';
import type { Admission, Write } from '../ports.ts';
import { WaitingRoom, type Waiter } from './wait-queue.ts';

/**
 * How long a write may still reach etcd after its request has timed out or lost its connection. The apiserver cancels
 * it, but notices a lost connection only after the 2 s that a create sleeps under a newly established CRD.
 */
export const LINGER_MS = 3000;
/** How long a drain waits for a client to finish sending its body. */
export const STALL_MS = 5000;

/** An admitted request. */
interface Flight {
  write?: Write | undefined;
}

/** A gate with its clock and its audience. It exists while its CRD does, or while anything refers to the name. */
interface Lane {
  readonly name: string;
  readonly gate: Gate<Flight>;
  readonly watchers: Set<() => void>;
  closedAt: number | undefined;
  drainingSince: number | undefined;
  lastHeldAt: number;
  timer: NodeJS.Timeout | undefined;
}

export interface GatesOptions {
  readonly log: Logger;
  readonly registry: Registry;
  readonly writeTimeoutMs: number;
  readonly capacity: Capacity;
  /** Called after anything but an open gate's writes has touched a gate. */
  readonly onChange: (name: string, gate: Gate) => void;
}

/** Every gate of this sidecar, and the writes at them. */
export class Gates {
  readonly metrics: GateMetrics;
  readonly room: WaitingRoom;

  readonly #options: GatesOptions;
  readonly #lanes = new Map<string, Lane>();
  readonly #watched = new Set<string>();
  /** If the previous process was killed, writes that it admitted may still be running. */
  readonly #quietAt = performance.now() + LINGER_MS;

  constructor(options: GatesOptions) {
    const { log, registry, writeTimeoutMs: timeoutMs, capacity } = options;
    this.#options = options;
    this.metrics = createGateMetrics(registry, () => this.census());
    const onEmpty = (name: string) => this.update(name, () => {});
    this.room = new WaitingRoom({ log, metrics: this.metrics, timeoutMs, capacity, onEmpty });
  }

  get(name: string): Gate | undefined {
    return this.#lanes.get(name)?.gate;
  }

  /** The gates that have a CRD. */
  *known(): Generator<{ crd: Crd; gate: Gate; closedAt: number | undefined }> {
    for (const { gate, closedAt } of this.#lanes.values()) {
      if (gate.crd) yield { crd: gate.crd, gate, closedAt };
    }
  }

  /** The one way to change a gate, so that whatever follows from the change happens. */
  update(name: string, change: (gate: Gate) => void): void {
    const lane = this.#lane(name);
    if (lane.gate.held) lane.lastHeldAt = performance.now();
    change(lane.gate);
    this.#review(lane);
  }

  /** The hot path. Undefined unless the gate is open. */
  pass(name: string, write: Write): Admission | undefined {
    const lane = this.#lanes.get(name);
    return lane?.gate.open ? this.#enter(lane, write) : undefined;
  }

  /** Admits writes to a name that no CRD has. They still count, since one may appear before the apiserver looks. */
  passUnknown(name: string, waiters: readonly Waiter[]): void {
    if (this.get(name)?.crd) return;
    for (const waiter of waiters) this.room.admit(waiter, (write) => this.#enter(this.#lane(name), write));
  }

  /** Makes drains wait for something that isn't a write to the CRD's objects. */
  track(name: string): Admission {
    return this.#enter(this.#lane(name), undefined);
  }

  wasHeldSince(name: string, time: number): boolean {
    const lane = this.#lanes.get(name);
    return lane !== undefined && (lane.gate.held || lane.lastHeldAt >= time);
  }

  /** The names that a write or a CRD change is waiting for. */
  *awaited(): Generator<string> {
    yield* this.room.names();
    yield* this.#watched;
  }

  /** Resolves to whether `condition` came true in time. */
  until(name: string, condition: (gate: Gate) => boolean, timeoutMs: number, signal: AbortSignal): Promise<boolean> {
    const lane = this.#lane(name);
    const { promise, resolve } = Promise.withResolvers<boolean>();
    const finish = (met: boolean) => {
      clearTimeout(timer);
      signal.removeEventListener('abort', giveUp);
      lane.watchers.delete(check);
      if (lane.watchers.size === 0) this.#watched.delete(name);
      resolve(met);
    };
    const check = () => {
      if (condition(lane.gate)) finish(true);
    };
    const giveUp = () => {
      finish(false);
      this.#review(lane);
    };
    const timer = setTimeout(giveUp, signal.aborted ? 0 : timeoutMs);
    signal.addEventListener('abort', giveUp);
    lane.watchers.add(check);
    this.#watched.add(name);
    this.#review(lane);
    return promise;
  }

  census(): Census {
    const now = performance.now();
    const known = [...this.known()];
    const closed = known.flatMap(({ crd, closedAt }) =>
      closedAt === undefined ? [] : [{ name: crd.name, seconds: (now - closedAt) / 1000 }],
    );
    return { total: known.length, closed, unfenced: known.filter(({ gate }) => gate.unfenced).length };
  }

  #lane(name: string): Lane {
    let lane = this.#lanes.get(name);
    if (lane === undefined) {
      lane = {
        name,
        gate: new Gate(this.#quietAt),
        watchers: new Set(),
        closedAt: undefined,
        drainingSince: undefined,
        lastHeldAt: -Infinity,
        timer: undefined,
      };
      this.#lanes.set(name, lane);
    }
    return lane;
  }

  #enter(lane: Lane, admitted: Write | undefined): Admission {
    const { gate } = lane;
    const flight: Flight & Admission = {
      write: admitted,
      release: (outcome) => {
        if (!gate.flights.delete(flight)) return;
        const { write } = flight;
        // The Set's outgrown tables keep the flight for a while. It must not keep the request too.
        flight.write = undefined;
        if (mayStillLand(outcome)) gate.quietAt = performance.now() + LINGER_MS;
        else if (write && typeof outcome === 'object' && outcome.status < 300) this.room.vouchFor(write.caller);
        if (!gate.open && gate.flights.size === 0) this.#review(lane);
      },
    };
    gate.flights.add(flight);
    return flight;
  }

  #review(lane: Lane): void {
    const { name, gate } = lane;
    const now = performance.now();
    this.#noteOpenOrClosed(lane, now);
    if (gate.open) {
      for (const waiter of this.room.waiting(name)) this.room.admit(waiter, (write) => this.#enter(lane, write));
    }
    this.#watchDrain(lane, now);
    for (const check of lane.watchers) check();
    if (!gate.crd && !gate.held && gate.flights.size === 0 && lane.watchers.size === 0) this.#lanes.delete(name);
    this.#options.onChange(name, gate);
  }

  #noteOpenOrClosed(lane: Lane, now: number): void {
    const { name: crd, gate, closedAt } = lane;
    if (gate.crd === undefined) {
      lane.closedAt = undefined;
    } else if (!gate.open && closedAt === undefined) {
      lane.closedAt = now;
      this.#options.log.debug({ crd }, 'write gate closed');
    } else if (gate.open && closedAt !== undefined) {
      lane.closedAt = undefined;
      const closedMs = Math.round(now - closedAt);
      this.metrics.closedDuration.observe((now - closedAt) / 1000);
      const { storage, generation } = gate.crd;
      const heldWrites = this.room.waiting(crd).length;
      const level = heldWrites > 0 ? 'info' : 'debug';
      this.#options.log[level]({ crd, storage, generation, closedMs, heldWrites }, 'write gate opened');
    }
  }

  /** Comes back when time alone will have moved the drain on. */
  #watchDrain(lane: Lane, now: number): void {
    const { gate } = lane;
    clearTimeout(lane.timer);
    lane.timer = undefined;
    if (!gate.draining || gate.drained(now)) {
      lane.drainingSince = undefined;
      return;
    }
    lane.drainingSince ??= now;
    const next = gate.flights.size === 0 ? gate.quietAt : lane.drainingSince + STALL_MS;
    const due = () => {
      if (gate.flights.size > 0 && performance.now() >= next) {
        lane.drainingSince = undefined;
        this.#options.log.warn({ crd: lane.name, writes: gate.flights.size }, 'slow writes are keeping a gate closed');
        for (const { write } of gate.flights) write?.interrupt();
      }
      this.update(lane.name, () => {});
    };
    lane.timer = setTimeout(due, Math.max(1, next - now)).unref();
  }
}

/** A 500 can be etcd's own time-out, and a 504 is given while the handler is still at work. */
export function mayStillLand(outcome: Parameters<Admission['release']>[0]): boolean {
  return typeof outcome === 'object' ? outcome.status === 500 || outcome.status === 504 : outcome === 'unknown';
}
