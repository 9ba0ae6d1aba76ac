import { sleep, Waker } from './wait.ts';

/** The pause in a loop that clients' requests can wake, and so must not be able to make spin. */
export class Pacer {
  readonly #waker = new Waker();
  readonly #shortestMs: number;

  constructor(shortestMs: number) {
    this.#shortestMs = shortestMs;
  }

  wake(): void {
    this.#waker.wake();
  }

  /** A pause that nobody cuts short takes one timer. */
  async pause(ms: number, signal: AbortSignal): Promise<void> {
    const started = performance.now();
    await this.#waker.sleep(ms, signal);
    const left = this.#shortestMs - (performance.now() - started);
    if (left <= 0) return;
    await sleep(left, signal);
    // The next round serves the wake-ups that came meanwhile too.
    this.#waker.wake();
    await this.#waker.sleep(0);
  }
}
