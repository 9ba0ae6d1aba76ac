import { Backoff, Waker } from './wait.ts';

export interface WorkqueueOptions {
  /** Works from the present state, so one call serves any number of `add`s. A rejection is retried with backoff. */
  readonly reconcile: (name: string, signal: AbortSignal) => Promise<void>;
  /** Each lane has workers of its own, so that calls which hang can't keep other kinds of work waiting. */
  readonly laneOf: (name: string) => string;
  readonly workersPerLane: number;
  /** The names that go first. */
  readonly urgent: () => Iterable<string>;
}

interface Lane {
  readonly ready: Set<string>;
  running: number;
}

/** Beyond this many failing names, their delays grow in step, so that the rate of retries stays the same. */
const FULL_RATE_RETRIES = 20;

/** A set of names to reconcile, as in client-go. No name is reconciled twice at once. */
export class Workqueue {
  readonly #options: WorkqueueOptions;
  readonly #waker = new Waker();
  readonly #lanes = new Map<string, Lane>();
  readonly #running = new Map<string, Promise<void>>();
  /** Added while they were running. */
  readonly #dirty = new Set<string>();
  readonly #delayed = new Map<string, { readonly at: number; readonly timer: NodeJS.Timeout }>();
  readonly #failing = new Map<string, { readonly backoff: Backoff; readonly lane: Lane; notBefore: number }>();

  constructor(options: WorkqueueOptions) {
    this.#options = options;
  }

  /** A name that has failed still waits for its own backoff, or a stream of events would make it spin. */
  add(name: string, delayMs = 0): void {
    const waitMs = Math.max(delayMs, (this.#failing.get(name)?.notBefore ?? 0) - performance.now());
    if (waitMs > 0) return this.#delay(name, waitMs);
    this.#makeReady(name);
  }

  async run(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      for (const lane of this.#lanes.values()) {
        while (lane.ready.size > 0 && lane.running < this.#options.workersPerLane) this.#start(lane, signal);
      }
      await this.#waker.sleep(3_600_000, signal);
    }
    await Promise.all(this.#running.values());
    for (const name of this.#delayed.keys()) this.#cancelDelay(name);
  }

  #makeReady(name: string): void {
    if (this.#running.has(name)) return void this.#dirty.add(name);
    const key = this.#options.laneOf(name);
    const lane = this.#lanes.get(key) ?? { ready: new Set(), running: 0 };
    this.#lanes.set(key, lane);
    for (const other of this.#lanes.values()) if (other !== lane) other.ready.delete(name);
    lane.ready.add(name);
    this.#waker.wake();
  }

  #start(lane: Lane, signal: AbortSignal): void {
    const urgent = Iterator.from(this.#options.urgent()).find((name) => lane.ready.has(name));
    const name = urgent ?? (lane.ready.values().next().value as string);
    lane.ready.delete(name);
    lane.running++;
    // It begins a tick later, so that it is listed as running before it can add itself.
    const attempt = Promise.resolve()
      .then(() => this.#options.reconcile(name, signal))
      .then(
        () => this.#succeeded(name, lane),
        () => this.#failed(name, lane),
      )
      .finally(() => {
        lane.running--;
        this.#running.delete(name);
        if (this.#dirty.delete(name)) this.add(name);
        this.#waker.wake();
      });
    this.#running.set(name, attempt);
  }

  #succeeded(name: string, lane: Lane): void {
    const failed = this.#failing.get(name);
    this.#failing.delete(name);
    if (failed?.lane !== lane || failed.notBefore === 0) return;
    // The others that fail in this lane probably had the same cause, so they needn't wait.
    for (const [other, failing] of this.#failing) {
      if (failing.lane !== lane || this.#running.has(other)) continue;
      failing.notBefore = 0;
      this.#cancelDelay(other);
      this.#makeReady(other);
    }
  }

  #failed(name: string, lane: Lane): void {
    const backoff = this.#failing.get(name)?.backoff ?? new Backoff(50, 2000);
    const waitMs = backoff.next();
    this.#failing.set(name, { backoff, lane, notBefore: performance.now() + waitMs });
    const urgent = Iterator.from(this.#options.urgent()).some((other) => other === name);
    this.#dirty.delete(name);
    this.#cancelDelay(name);
    this.#delay(name, waitMs * (urgent ? 1 : Math.max(1, this.#failing.size / FULL_RATE_RETRIES)));
  }

  /** The earliest time counts. */
  #delay(name: string, ms: number): void {
    const at = performance.now() + ms;
    if (at >= (this.#delayed.get(name)?.at ?? Infinity)) return;
    this.#cancelDelay(name);
    const due = () => {
      this.#delayed.delete(name);
      this.#makeReady(name);
    };
    this.#delayed.set(name, { at, timer: setTimeout(due, ms).unref() });
  }

  #cancelDelay(name: string): void {
    clearTimeout(this.#delayed.get(name)?.timer);
    this.#delayed.delete(name);
  }
}
