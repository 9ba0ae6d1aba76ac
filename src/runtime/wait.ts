/** Resolves after `ms`, or as soon as `signal` aborts. It never rejects. */
export function sleep(ms: number, signal?: AbortSignal): Promise<void> {
  return new Waker().sleep(ms, signal);
}

/** The pause in one task's loop, which others can cut short. A wake-up that comes while the task is busy is kept. */
export class Waker {
  #woken = false;
  #finish: (() => void) | undefined;

  wake(): void {
    if (this.#finish) this.#finish();
    else this.#woken = true;
  }

  sleep(ms: number, signal?: AbortSignal): Promise<void> {
    if (this.#woken || signal?.aborted) {
      this.#woken = false;
      return Promise.resolve();
    }
    return new Promise((resolve) => {
      const finish = () => {
        clearTimeout(timer);
        signal?.removeEventListener('abort', finish);
        this.#finish = undefined;
        resolve();
      };
      const timer = setTimeout(finish, ms);
      signal?.addEventListener('abort', finish);
      this.#finish = finish;
    });
  }
}

/** Doubling delays, with jitter so that sidecars which failed together don't retry together. */
export class Backoff {
  readonly #firstMs: number;
  readonly #longestMs: number;
  #failures = 0;

  constructor(firstMs: number, longestMs: number) {
    this.#firstMs = firstMs;
    this.#longestMs = longestMs;
  }

  next(): number {
    const ceiling = Math.min(this.#firstMs * 2 ** this.#failures++, this.#longestMs);
    return ceiling * (0.5 + Math.random() / 2);
  }

  reset(): void {
    this.#failures = 0;
  }
}
