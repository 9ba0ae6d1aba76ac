import { Backoff, Waker } from './wait.ts';

export type Job = (signal: AbortSignal) => Promise<void>;

export interface WorkqueueOptions {
  readonly concurrency: number;
  /** The names that go first. */
  readonly urgent: () => Iterable<string>;
  readonly onError: (name: string, error: unknown) => void;
}

interface Retry {
  readonly job: Job;
  readonly backoff: Backoff;
  readonly timer: NodeJS.Timeout;
}

/** Beyond this many failing jobs, their delays grow in step, so that the rate of retries stays the same. */
const FULL_RATE_RETRIES = 20;

/** Runs one job at a time for each name, until it succeeds or a newer job of that name replaces it. */
export class Workqueue {
  readonly #options: WorkqueueOptions;
  readonly #waker = new Waker();
  readonly #ready = new Map<string, { job: Job; backoff?: Backoff }>();
  readonly #running = new Map<string, Promise<void>>();
  readonly #retries = new Map<string, Retry>();

  constructor(options: WorkqueueOptions) {
    this.#options = options;
  }

  has(name: string): boolean {
    return this.#ready.has(name) || this.#running.has(name) || this.#retries.has(name);
  }

  set(name: string, job: Job): void {
    this.delete(name);
    this.#ready.set(name, { job });
    this.#waker.wake();
  }

  delete(name: string): void {
    clearTimeout(this.#retries.get(name)?.timer);
    this.#retries.delete(name);
    this.#ready.delete(name);
  }

  async run(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      const name = this.#running.size < this.#options.concurrency ? this.#next() : undefined;
      if (name === undefined) {
        await this.#waker.sleep(3_600_000, signal);
        continue;
      }
      const running = this.#attempt(name, signal).finally(() => {
        this.#running.delete(name);
        this.#waker.wake();
      });
      this.#running.set(name, running);
    }
    await Promise.all(this.#running.values());
    for (const name of this.#retries.keys()) this.delete(name);
  }

  #next(): string | undefined {
    for (const names of [this.#options.urgent(), this.#ready.keys()]) {
      for (const name of names) {
        if (this.#ready.has(name) && !this.#running.has(name)) return name;
      }
    }
    return undefined;
  }

  async #attempt(name: string, signal: AbortSignal): Promise<void> {
    const { job, backoff } = this.#ready.get(name) ?? {};
    this.#ready.delete(name);
    if (job === undefined) return;
    try {
      await job(signal);
      // A retry has succeeded. The other failing jobs probably had the same cause, so they needn't wait.
      if (backoff) for (const other of this.#retries.keys()) this.#retryNow(other);
    } catch (error) {
      if (signal.aborted) return;
      this.#options.onError(name, error);
      if (!this.#ready.has(name)) this.#retryLater(name, job, backoff ?? new Backoff(50, 2000));
    }
  }

  #retryLater(name: string, job: Job, backoff: Backoff): void {
    const urgent = [...this.#options.urgent()].includes(name);
    const slowdown = urgent ? 1 : Math.max(1, this.#retries.size / FULL_RATE_RETRIES);
    const timer = setTimeout(() => this.#retryNow(name), backoff.next() * slowdown);
    this.#retries.set(name, { job, backoff, timer });
  }

  #retryNow(name: string): void {
    const retry = this.#retries.get(name);
    if (retry === undefined) return;
    this.delete(name);
    this.#ready.set(name, retry);
    this.#waker.wake();
  }
}
