import type { Readable } from 'node:stream';
import { firstHeader } from '../http/headers.ts';
import { Refusal } from '../kube/status.ts';
import type { Exchange } from '../server/exchange.ts';

/** The apiserver's. */
export const MAX_BODY_BYTES = 3 * 2 ** 20;
/** A body that takes longer than this to arrive is streamed, so the apiserver can judge its caller meanwhile. */
const PROMPT_MS = 100;
/** The apiserver's limit for a write. */
const WHOLE_MS = 34_000;
const TOTAL_BYTES = 64 * 2 ** 20;
/** What a connection may hold even when others have used up the total. */
const CONNECTION_BYTES = 256 * 1024;

/** The bytes of request bodies that uvip holds for one class of callers, over all connections. */
export interface BodyBudget {
  held: number;
}

type Stop = 'whole' | 'slow' | 'large' | 'crowded' | 'gone';

/** A request's body. One that arrives promptly is held whole, which is cheaper to send and can be sent elsewhere. */
export class RequestBody {
  /** Bytes held in memory. */
  bytes = 0;
  /** The apiserver has been given its last byte, or is about to be. */
  complete = false;
  readonly #exchange: Exchange;
  readonly #source: Readable;
  readonly #budget: BodyBudget;
  #chunks: Buffer[] = [];
  #whole: Buffer | undefined;

  constructor(exchange: Exchange, source: Readable, budget: BodyBudget) {
    this.#exchange = exchange;
    this.#source = source;
    this.#budget = budget;
  }

  get isWhole(): boolean {
    return this.#whole !== undefined;
  }

  /** Reads as much as arrives promptly. */
  async prefetch(): Promise<void> {
    await this.#read(PROMPT_MS);
  }

  /** Rejects with a Refusal if the whole body can't be had. */
  async readWhole(): Promise<Buffer> {
    const stop = this.#whole ? 'whole' : await this.#read(WHOLE_MS);
    if (this.#whole) return this.#whole;
    if (stop === 'large')
      throw new Refusal(413, 'body-too-large', `the request's body is over ${MAX_BODY_BYTES} bytes`);
    if (stop === 'crowded')
      throw new Refusal(429, 'too-many-bodies', 'too many large requests are under way; try again');
    throw new Refusal(408, 'body-too-slow', "the request's body didn't arrive in time");
  }

  /** A stream reads nothing until it is sent, so it can be asked for again after an attempt that sent nothing. */
  content(): Buffer | AsyncIterable<Buffer> {
    return this.#whole ?? this.#stream();
  }

  /** Call it once the request is over. */
  release(): void {
    this.#hold(-this.bytes);
    this.#chunks = [];
    this.#whole = undefined;
  }

  #read(timeoutMs: number): Promise<Stop> {
    const source = this.#source;
    const exchange = this.#exchange;
    if (exchange.closed) return Promise.resolve('gone');
    if (this.bytes > MAX_BODY_BYTES) return Promise.resolve('large');
    return new Promise((resolve) => {
      const stop = (why: Stop) => {
        clearTimeout(timer);
        source.off('data', onData).off('end', onEnd).off('close', onEnd).pause();
        resolve(why);
      };
      const onData = (chunk: Buffer) => {
        this.#chunks.push(chunk);
        this.#hold(chunk.length);
        if (this.bytes > MAX_BODY_BYTES) stop('large');
        else if (this.#budget.held > TOTAL_BYTES && exchange.connection.heldBytes > CONNECTION_BYTES) stop('crowded');
      };
      const onEnd = () => {
        // Node also ends the body of a stream that was cancelled halfway.
        if (exchange.closed || !source.readableEnded) return stop('gone');
        this.#whole = this.#chunks.length === 1 ? this.#chunks[0] : Buffer.concat(this.#chunks);
        this.#chunks = [];
        this.complete = true;
        stop('whole');
      };
      const timer = setTimeout(stop, timeoutMs, 'slow');
      if (source.readableEnded) onEnd();
      else source.on('data', onData).on('end', onEnd).on('close', onEnd).resume();
    });
  }

  async *#stream(): AsyncIterable<Buffer> {
    let left = Number(firstHeader(this.#exchange.headers, 'content-length') ?? Infinity);
    for (const part of [this.#chunks, this.#source.iterator({ destroyOnReturn: false }) as AsyncIterable<Buffer>]) {
      for await (const chunk of part) {
        left -= chunk.length;
        this.complete = left <= 0;
        yield chunk;
        if (this.complete) return;
      }
    }
    if (this.#exchange.closed) throw new Error('the client left in the middle of its body');
    this.complete = true;
  }

  #hold(bytes: number): void {
    this.bytes += bytes;
    this.#budget.held += bytes;
    this.#exchange.connection.heldBytes += bytes;
  }
}
