import type { Duplex, Writable } from 'node:stream';
import { toHeaderList, type HeaderList } from '../http/headers.ts';
import type { Reply } from '../http/reply.ts';
import { noteSpent } from '../runtime/spent-buffers.ts';
import type { Receiver, Transfer } from '../upstream/transfer.ts';
import type { WaitingRead } from '../upstream/upstream.ts';
import type { Exchange } from './server/exchange.ts';
import { tunnel } from './tunnel/tunnel.ts';

/** A response that has begun to reach the client, and goes on by itself. */
export interface Streamed {
  readonly status: number;
  readonly relay: { endGently(cause: 'shutdown' | 'slow-reader'): void };
}

/** The request failed before the client was told anything. */
export class TransferFailure extends Error {
  /** The server may have acted on it. */
  sent: boolean;

  constructor(cause: Error, sent: boolean) {
    super(cause.message, { cause });
    this.sent = sent;
  }
}

export interface RelayOptions {
  /**
   * `whole`: the response is never streamed. `brief`: a short, prompt one is held whole, so that it can be checked,
   * and a read can be tried elsewhere if it breaks off. `none`: only errors are held.
   */
  readonly buffering: 'whole' | 'brief' | 'none';
  /** What to add to a response that is streamed. */
  readonly extraHeaders: (status: number, headers: HeaderList) => HeaderList;
  /** Whether to wait for the server's answer even though the client has left. */
  readonly outlivesClient?: (() => boolean) | undefined;
  /** Whether a read that has had no answer yet would be better off at another server. */
  readonly shouldMove?: (() => boolean) | undefined;
  /** May name another place than the client for the body. Destroying that cancels the request. */
  readonly divert?: ((status: number, headers: HeaderList) => Writable | undefined) | undefined;
  readonly onSent: () => void;
  /** The server's connection is no longer needed for it. */
  readonly onOver?: (() => void) | undefined;
  readonly onHead?: ((status: number, headers: HeaderList) => void) | undefined;
}

/** After one of these, the request may yet be sent again or elsewhere, so the client is told nothing early. */
const RECONSIDERED = new Set([400, 404, 409, 422, 500, 503]);
const BRIEF_BYTES = 128 * 1024;
const BRIEF_MS = 100;
const WHOLE_BYTES = 64 * 2 ** 20;

/** Takes one response from a server to a client, with backpressure. */
export class Relay implements Receiver, WaitingRead {
  readonly result: Promise<Reply | Streamed>;
  readonly #exchange: Exchange;
  /** Dropped once `result` has settled, since a watch keeps its relay for hours. */
  #pending:
    | (PromiseWithResolvers<Reply | Streamed> & {
        options: RelayOptions;
        headers: string[];
        chunks: Buffer[];
        bytes: number;
      })
    | undefined;
  readonly #onOver: (() => void) | undefined;
  readonly #onExchangeClose = () => this.#onClientGone();
  #out: Writable;
  #transfer: Transfer | undefined;
  #timer: NodeJS.Timeout | undefined;
  #sent = false;
  #status = 0;
  #over = false;

  constructor(exchange: Exchange, options: RelayOptions) {
    const { promise, resolve, reject } = Promise.withResolvers<Reply | Streamed>();
    this.result = promise;
    this.#exchange = exchange;
    this.#pending = { promise, resolve, reject, options, headers: [], chunks: [], bytes: 0 };
    this.#out = exchange.out;
    this.#onOver = options.onOver;
    exchange.onClose(this.#onExchangeClose);
  }

  attach(transfer: Transfer): void {
    this.#transfer = transfer;
  }

  giveUp(error: Error): void {
    if (this.#over) return;
    this.#transfer?.abort();
    this.onError(error);
  }

  move(error: Error): void {
    if (this.#status === 0 && this.#pending?.options.shouldMove?.()) this.giveUp(error);
  }

  /** For a watch in an encoding that uvip doesn't know. After a clean end its client resumes, and doesn't list again. */
  endGently(): void {
    if (this.#over) return;
    this.#transfer?.abort();
    this.onEnd();
  }

  onSent(): void {
    this.#sent = true;
    this.#pending?.options.onSent();
  }

  onHead(status: number, headers: string[]): void {
    const pending = this.#pending;
    if (!pending) return;
    this.#status = status;
    pending.headers = headers;
    const { buffering, onHead, divert, extraHeaders } = pending.options;
    onHead?.(status, headers);
    const diverted = this.#exchange.closed
      ? undefined
      : divert?.(status, headers.concat(extraHeaders(status, headers)));
    if (diverted) return this.#divert(diverted);
    if (buffering === 'whole') return;
    if (this.#exchange.closed) return this.#onClientGone();
    if (RECONSIDERED.has(status)) return;
    if (buffering === 'none') this.#stream();
    else this.#timer = setTimeout(() => this.#stream(), BRIEF_MS);
  }

  onData(chunk: Buffer): boolean {
    const pending = this.#pending;
    if (!pending) return this.#write(chunk);
    pending.chunks.push(chunk);
    pending.bytes += chunk.length;
    if (pending.options.buffering !== 'whole') return pending.bytes <= BRIEF_BYTES || this.#stream();
    if (pending.bytes > WHOLE_BYTES) this.giveUp(new Error(`the response is over ${WHOLE_BYTES} bytes`));
    return true;
  }

  onEnd(): void {
    const pending = this.#finish();
    if (!pending) return void this.#out.end();
    const { headers, chunks } = pending;
    pending.resolve({
      status: this.#status,
      headers,
      body: chunks.length === 1 ? (chunks[0] as Buffer) : Buffer.concat(chunks),
    });
  }

  onUpgrade(headers: readonly string[], socket: Duplex): void {
    const pending = this.#finish();
    pending?.options.onHead?.(101, toHeaderList(headers));
    if (this.#exchange.closed) socket.destroy();
    else
      tunnel(
        this.#exchange.connection.socket,
        socket,
        headers.concat(pending?.options.extraHeaders(101, headers) ?? []),
      );
    pending?.resolve({ status: 101, relay: this });
  }

  onError(error: Error, refused = false): void {
    const pending = this.#finish();
    if (pending) pending.reject(new TransferFailure(error, this.#sent && !refused));
    // With an error, or HTTP/2 would make the part that was sent look whole.
    else this.#out.destroy(error);
  }

  #onClientGone(): void {
    if (this.#over) return;
    const options = this.#pending?.options;
    const awaited = options?.outlivesClient?.() && (this.#status === 0 || options.buffering === 'whole');
    if (!awaited) this.giveUp(new Error('the client has left'));
  }

  /** Stops holding the response back. False if the client needs a pause. */
  #stream(): boolean {
    const pending = this.#settle();
    if (!pending) return true;
    const { headers, chunks, options } = pending;
    const exchange = this.#exchange;
    try {
      exchange.start(this.#status, headers.concat(options.extraHeaders(this.#status, headers)));
    } catch (error) {
      this.giveUp(error as Error);
    }
    exchange.out.on('drain', () => this.#resume());
    pending.resolve({ status: this.#status, relay: this });
    return chunks.length === 0 || this.#write(Buffer.concat(chunks));
  }

  #divert(out: Writable): void {
    this.#out = out;
    out.on('drain', () => this.#resume()).on('close', this.#onExchangeClose);
    // A watch's exchange sees many relays, and must not keep those that are over.
    this.#exchange.offClose(this.#onExchangeClose);
    const pending = this.#settle();
    pending?.resolve({ status: this.#status, relay: this });
    // Node's HTTP/2 client defers a response's head by a tick, so its first data can come before it.
    for (const chunk of pending?.chunks ?? []) this.#write(chunk);
  }

  #write(chunk: Buffer): boolean {
    const out = this.#out;
    // A response that can have no body, such as one to HEAD, is ended along with its head.
    const room = out.writableEnded || out.write(chunk);
    noteSpent(chunk);
    if (!room) this.#exchange.pausedSource = this.#transfer;
    return room;
  }

  #resume(): void {
    this.#exchange.pausedSource = this.#exchange.stalledSince = undefined;
    this.#transfer?.resume();
  }

  #finish() {
    if (!this.#over) this.#onOver?.();
    this.#over = true;
    if (this.#pending?.options.divert) this.#exchange.offClose(this.#onExchangeClose);
    return this.#settle();
  }

  #settle() {
    const pending = this.#pending;
    this.#pending = undefined;
    clearTimeout(this.#timer);
    return pending;
  }
}
