/** When an apiserver stops, calls to it fail a moment before the health check logs the outage, which explains them. */
const EXPLAINED_WITHIN_MS = 1000;

/** Tells a failure that is worth a warning of its own from one that has only just begun. */
export class FailureStreak {
  #since: number | undefined;

  /** Counts a failure. True if they have gone on for a while. */
  lasts(): boolean {
    const now = performance.now();
    this.#since ??= now;
    return now - this.#since >= EXPLAINED_WITHIN_MS;
  }

  end(): void {
    this.#since = undefined;
  }
}
