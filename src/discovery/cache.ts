/** Keeps the most recently used entries that fit a budget of bytes. An entry may grow after it is put in. */
export class BoundedCache<Entry> {
  readonly #entries = new Map<string, Entry>();
  readonly #maxBytes: number;
  readonly #sizeOf: (entry: Entry) => number;

  constructor(maxBytes: number, sizeOf: (entry: Entry) => number) {
    this.#maxBytes = maxBytes;
    this.#sizeOf = sizeOf;
  }

  get(key: string): Entry | undefined {
    return this.#entries.get(key);
  }

  /** Makes this the most recent entry. It stays even if it is over the budget alone: it is the costliest to redo. */
  keep(key: string, entry: Entry): void {
    this.#entries.delete(key);
    this.#entries.set(key, entry);
    let total = this.#entries.values().reduce((sum, each) => sum + this.#sizeOf(each), 0);
    for (const [oldKey, old] of this.#entries) {
      if (total <= this.#maxBytes || oldKey === key) return;
      this.#entries.delete(oldKey);
      total -= this.#sizeOf(old);
    }
  }
}
