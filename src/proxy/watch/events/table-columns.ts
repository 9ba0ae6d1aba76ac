import { hash } from 'node:crypto';

const KEY = Buffer.from('"columnDefinitions":');
const NEXT_KEY = Buffer.from(',"rows":');
const NONE = Buffer.from('null');

/**
 * A Table watch has its column definitions in its first event only. So a bookmark that is dropped would take them
 * with it, and each resume would bring them again. The JSON is cut as bytes, since parsing would round large numbers.
 */
export class TableColumns {
  #sentDigest: string | undefined;
  #unsent: Buffer | undefined;

  /** Notes the columns of a server's first event. If they differ from the last ones, the client needs them too. */
  observe(first: Buffer): void {
    const [start, end] = columnsIn(first) ?? [0, 0];
    if (end - start <= NONE.length) return;
    const columns = first.subarray(start, end);
    this.#unsent = hash('sha256', columns) === this.#sentDigest ? undefined : Buffer.from(columns);
  }

  /** The event as the client should get it. */
  apply(event: Buffer, isFirst: boolean): Buffer {
    const range = isFirst || this.#unsent ? columnsIn(event) : undefined;
    if (!range) return event;
    const columns = this.#unsent ?? NONE;
    if (this.#unsent) this.#sentDigest = hash('sha256', columns);
    this.#unsent = undefined;
    return Buffer.concat([event.subarray(0, range[0]), columns, event.subarray(range[1])]);
  }
}

/** Undefined unless the event's object is a Table, whose keys come in a fixed order, before any of a user's. */
function columnsIn(event: Buffer): [start: number, end: number] | undefined {
  if (!/^\{"type":"\w+","object":\{"kind":"Table","apiVersion":"meta\.k8s\.io\//.test(event.toString('latin1', 0, 80)))
    return undefined;
  const key = event.indexOf(KEY);
  const end = key < 0 ? -1 : event.indexOf(NEXT_KEY, key);
  return end < 0 ? undefined : [key + KEY.length, end];
}
