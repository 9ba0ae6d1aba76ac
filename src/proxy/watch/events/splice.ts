/**
 * Joins the responses of several apiservers, each cut off at any byte, into the one stream of events that a client
 * asked for. It does no I/O and reads no clock.
 */
import type { EventScanner, WatchEncoding } from './encodings.ts';
import { isResourceVersion, type WatchQuery } from '../query.ts';
import { TableColumns } from './table-columns.ts';

/** Far above what etcd stores. It bounds what a server that never ends an event can make uvip hold. */
const MAX_EVENT_BYTES = 64 * 2 ** 20;
const INITIAL_EVENTS_END = 'k8s.io/initial-events-end';

/** One server's response. */
export class Segment {
  /** The position that it was opened from. */
  readonly from: string | undefined;
  /** It doesn't answer the client's own request, but one that uvip made in its place. */
  readonly resumed: boolean;
  /** An event has been taken from it. */
  started = false;
  /** Its first event, if that is an ERROR, such as a 410. It is kept back, since another server may do better. */
  rejection: Buffer | undefined;
  readonly #scanner: EventScanner;
  #partial: Buffer[] | undefined;
  #partialBytes = 0;

  constructor(scanner: EventScanner, from: string | undefined, resumed: boolean) {
    this.#scanner = scanner;
    this.from = from;
    this.resumed = resumed;
  }

  get midEvent(): boolean {
    return this.#partial !== undefined;
  }

  /** The events that end in this chunk. */
  split(chunk: Buffer): Buffer[] {
    const events: Buffer[] = [];
    for (let at = 0; at < chunk.length;) {
      const end = this.#scanner.endOfItem(chunk, at);
      if (end < 0) {
        this.#partialBytes += chunk.length - at;
        if (this.#partialBytes > MAX_EVENT_BYTES) throw new Error(`an event is over ${MAX_EVENT_BYTES} bytes`);
        (this.#partial ??= []).push(chunk.subarray(at));
        break;
      }
      const tail = end - at === chunk.length ? chunk : chunk.subarray(at, end);
      events.push(this.#partial ? Buffer.concat([...this.#partial, tail]) : tail);
      this.#partial = undefined;
      this.#partialBytes = 0;
      at = end;
    }
    return events;
  }
}

export class Splice {
  readonly encoding: WatchEncoding;
  /** A watch from this resourceVersion brings exactly the events that the client hasn't had. Undefined if none would. */
  position: string | undefined;

  readonly #query: WatchQuery;
  readonly #columns: TableColumns | undefined;
  /** Initial events come in no order, so their versions are no position. After an ERROR there never is one again. */
  #phase: 'initial' | 'live' | 'failed';

  constructor(query: WatchQuery, encoding: WatchEncoding, isTable: boolean) {
    this.encoding = encoding;
    this.position = query.resourceVersion;
    this.#query = query;
    this.#columns = isTable ? new TableColumns() : undefined;
    this.#phase = query.initialEvents === 'none' ? 'live' : 'initial';
  }

  /** For a response to a request from the present position. A segment is of no use once another has been fed. */
  newSegment(resumed: boolean): Segment {
    return new Segment(this.encoding.scanner(), this.position, resumed);
  }

  /** The whole events for the client. If it throws, the response is garbled, and the watch must end. */
  feed(segment: Segment, chunk: Buffer): Buffer[] {
    const events = segment.split(chunk);
    const last = events.at(-1);
    if (!last) return events;
    const passed: Buffer[] = [];
    for (const event of events) {
      const type = this.#read('typeOf', event);
      const isFirst = !segment.started;
      if (isFirst) {
        if (type === 'ERROR') {
          segment.rejection = event;
          return [];
        }
        this.#start(segment, type, event);
      }
      this.#advancePhase(type, event);
      if (type !== 'BOOKMARK' || this.#query.bookmarks) passed.push(this.#columns?.apply(event, isFirst) ?? event);
    }
    // Only the last event's version can become the position, so the others' are never read.
    const version = this.#phase === 'live' ? this.#read('resourceVersionOf', last) : undefined;
    this.position = isResourceVersion(version) ? version : undefined;
    return passed;
  }

  #start(segment: Segment, type: string | undefined, first: Buffer): void {
    if (segment.from !== undefined && !this.#follows(segment.from, type, first)) {
      // An aggregated API may ignore the resourceVersion and start over. The client mustn't get those events twice.
      if (segment.resumed) throw new Error('the server did not go on from the version asked for');
      this.#phase = 'failed';
    }
    segment.started = true;
    this.#columns?.observe(first);
  }

  #follows(position: string, type: string | undefined, event: Buffer): boolean {
    const version = this.#read('resourceVersionOf', event);
    if (!isResourceVersion(version)) return false;
    return type === 'BOOKMARK' ? BigInt(version) >= BigInt(position) : BigInt(version) > BigInt(position);
  }

  #advancePhase(type: string | undefined, event: Buffer): void {
    if (type === 'ERROR' || type === undefined) this.#phase = 'failed';
    if (this.#phase !== 'initial' || type === 'ADDED') return;
    // A resumed watch sends no end marker, so a streaming list can't be resumed before its client has had that.
    const marked = this.#query.initialEvents === 'marked';
    if (!marked || (type === 'BOOKMARK' && event.includes(INITIAL_EVENTS_END))) this.#phase = 'live';
  }

  #read(field: 'typeOf' | 'resourceVersionOf', event: Buffer): string | undefined {
    try {
      return this.encoding[field](event);
    } catch {
      // The client gets it as it would directly, and may make more of it. The watch just can't be resumed after it.
      return undefined;
    }
  }
}
