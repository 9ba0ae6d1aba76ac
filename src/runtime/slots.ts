/**
 * A collection for things that come and go with every request. A Set would keep each of them alive until the next full
 * garbage collection: V8 links every outgrown table, entries and all, to its successor.
 */
export class Slots<T> {
  readonly #items: (T | undefined)[] = [];
  readonly #free: number[] = [];

  get size(): number {
    return this.#items.length - this.#free.length;
  }

  /** Gives the slot, to be deleted once. */
  add(item: T): number {
    const slot = this.#free.pop() ?? this.#items.length;
    this.#items[slot] = item;
    return slot;
  }

  delete(slot: number): void {
    this.#items[slot] = undefined;
    this.#free.push(slot);
  }

  /** A copy. */
  values(): T[] {
    return this.#items.filter((item) => item !== undefined);
  }
}
