import { connect, constants, type ClientHttp2Session, type ClientHttp2Stream } from 'node:http2';
import { pipeline } from 'node:stream';
import type { TLSSocket } from 'node:tls';
import { filterHeaders, isEndToEnd, MAX_HEADER_BYTES } from '../http/headers.ts';
import type { Outgoing, Receiver, Transfer } from './transfer.ts';

/** The apiserver's default. A stream beyond a server's limit would queue behind watches that never end. */
const MAX_STREAMS = 100;
const STREAM_WINDOW_BYTES = 256 * 1024;
const SESSION_WINDOW_BYTES = 16 * 2 ** 20;
const PING_INTERVAL_MS = 9000;
const SETTLE_MS = 300;

/** An HTTP/2 connection to a server. It carries one client's streams only, so that client alone can break it. */
export class Http2Channel {
  readonly #session: ClientHttp2Session;
  readonly #transfers = new Set<Http2Transfer>();
  /** Whether anything has come from the server since the last check. */
  heard = true;
  #used = true;
  #closing = false;

  constructor(origin: string, socket: TLSSocket, onClose: () => void) {
    const options = {
      createConnection: () => socket,
      settings: { enablePush: false, initialWindowSize: STREAM_WINDOW_BYTES, maxHeaderListSize: MAX_HEADER_BYTES },
      maxHeaderListPairs: 16_384,
      // Flow control bounds memory. Node's own count never forgets what cancelled streams had queued.
      maxSessionMemory: 2 ** 20,
      strictSingleValueFields: false,
      strictFieldWhitespaceValidation: false,
    };
    const session = connect(origin, options);
    this.#session = session;
    const timer = setInterval(() => this.#check(), PING_INTERVAL_MS).unref();
    session.once('connect', () => session.destroyed || session.setLocalWindowSize(SESSION_WINDOW_BYTES));
    // Each stream gets the error too.
    session.on('error', () => {});
    session.once('close', () => {
      clearInterval(timer);
      socket.destroy();
      onClose();
    });
  }

  get hasRoom(): boolean {
    const session = this.#session;
    if (this.#closing || session.closed || session.destroyed) return false;
    const open = this.#transfers.size;
    return open === 0 || open < Math.min(MAX_STREAMS, session.remoteSettings.maxConcurrentStreams ?? MAX_STREAMS);
  }

  send({ method, target, authority, headers, body }: Outgoing, receiver: Receiver): Transfer {
    const lines = [':method', method, ':path', target, ':scheme', 'https'];
    if (authority !== undefined) lines.push(':authority', authority);
    const stream = this.#session.request(lines.concat(headers), { endStream: body === undefined });
    const transfer = new Http2Transfer(this, stream, receiver);
    this.#transfers.add(transfer);
    this.#used = true;
    if (Buffer.isBuffer(body)) stream.end(body);
    else if (body) streamBody(body, stream);
    return transfer;
  }

  /** Ends the connection once nobody awaits a stream on it. */
  close(): void {
    this.#closing = true;
    for (const transfer of this.#transfers) if (transfer.awaited) return;
    this.#session.destroy();
  }

  forget(transfer: Http2Transfer): void {
    this.#transfers.delete(transfer);
    if (this.#closing && this.#transfers.size === 0) this.#session.destroy();
  }

  /** nghttp2 can stop a session without telling Node, and a dead peer is silent too. Only a PING shows either. */
  #check(): void {
    const session = this.#session;
    if (session.destroyed) return;
    if (!this.heard) return session.destroy(new Error('the HTTP/2 connection has stopped answering'));
    if (this.#transfers.size === 0 && !this.#used) return session.destroy();
    this.#used = false;
    // After a GOAWAY, Node sends no PING.
    if (session.closed) return;
    this.heard = false;
    session.ping((error) => {
      if (!error || session.closed) this.heard = true;
    });
  }
}

/** Reads nothing until there is a connection, so the body can still go elsewhere. If it fails, the stream does. */
function streamBody(body: AsyncIterable<Buffer>, stream: ClientHttp2Stream): void {
  const start = () => pipeline(body, stream, () => {});
  if (stream.pending) stream.once('ready', start);
  else start();
}

class Http2Transfer implements Transfer {
  readonly #channel: Http2Channel;
  readonly #stream: ClientHttp2Stream;
  #receiver: Receiver | undefined;
  #answered = false;
  #lastDataAt = -Infinity;

  constructor(channel: Http2Channel, stream: ClientHttp2Stream, receiver: Receiver) {
    this.#channel = channel;
    this.#stream = stream;
    this.#receiver = receiver;
    if (stream.pending) stream.on('ready', () => this.#receiver?.onSent());
    else receiver.onSent();
    stream.on('response', (headers, _flags, raw: string[]) => this.#onResponse(headers[':status'] ?? 502, raw));
    stream.on('data', (chunk: Buffer) => this.#onData(chunk));
    stream.on('end', () => this.#onEnd());
    stream.on('error', (error: Error) => this.#fail(error));
    stream.on('close', () => this.#onClose());
  }

  get awaited(): boolean {
    return this.#receiver !== undefined;
  }

  resume(): void {
    if (this.#receiver) this.#stream.resume();
  }

  /**
   * nghttp2 counts each frame that arrives for a cancelled stream as an attack, and soon stops the whole session.
   * So a busy stream is first left to run into its flow-control window, after which nothing is on the way.
   */
  abort(): void {
    if (!this.#finish()) return;
    const cancel = () => this.#stream.destroy(new Error('cancelled'));
    if (performance.now() - this.#lastDataAt > SETTLE_MS) {
      cancel();
    } else {
      this.#stream.pause();
      setTimeout(cancel, SETTLE_MS).unref();
    }
  }

  #onResponse(status: number, raw: string[]): void {
    this.#answered = true;
    this.#channel.heard = true;
    this.#lastDataAt = performance.now();
    this.#receiver?.onHead(status, filterHeaders(raw, isEndToEnd));
  }

  #onData(chunk: Buffer): void {
    this.#lastDataAt = performance.now();
    if (this.#receiver?.onData(chunk) === false) this.#stream.pause();
  }

  #onEnd(): void {
    const stream = this.#stream;
    // Node also ends a stream that was reset, or whose connection was lost.
    if (!this.#answered || stream.rstCode || stream.destroyed) return;
    this.#finish()?.onEnd();
    // The server has answered without waiting for the rest of the body.
    if (!stream.writableFinished) stream.destroy();
  }

  #onClose(): void {
    if (this.#receiver) this.#fail(new Error('the HTTP/2 stream was cut off'));
    this.#channel.forget(this);
  }

  #fail(error: Error): void {
    this.#finish()?.onError(error, !this.#answered && this.#stream.rstCode === constants.NGHTTP2_REFUSED_STREAM);
  }

  #finish(): Receiver | undefined {
    const receiver = this.#receiver;
    this.#receiver = undefined;
    return receiver;
  }
}
