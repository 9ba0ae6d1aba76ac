import { connect, constants, type ClientHttp2Session, type ClientHttp2Stream } from 'node:http2';
import { pipeline } from 'node:stream';
import type { TLSSocket } from 'node:tls';
import { filterHeaders, isEndToEnd, MAX_HEADER_BYTES, MAX_HTTP2_HEADER_LINES } from '../http/headers.ts';
import { Slots } from '../runtime/slots.ts';
import { Canceller } from './canceller.ts';
import type { Outgoing, Receiver, Transfer } from './transfer.ts';

/** The apiserver's default. A stream beyond a server's limit would queue behind watches that never end. */
const MAX_STREAMS = 100;
const STREAM_WINDOW_BYTES = 256 * 1024;
const SESSION_WINDOW_BYTES = 16 * 2 ** 20;
const CHECK_INTERVAL_MS = 9000;

/** An HTTP/2 connection to a server. It carries one client's streams only, so that client alone can break it. */
export class Http2Channel {
  readonly canceller: Canceller;
  readonly #session: ClientHttp2Session;
  readonly #transfers = new Slots<Http2Transfer>();
  /** Whether anything has come from the server since the last check. */
  heard = true;
  #used = true;
  #closing = false;

  constructor(origin: string, socket: TLSSocket, onClose: () => void) {
    const options = {
      createConnection: () => socket,
      settings: { enablePush: false, initialWindowSize: STREAM_WINDOW_BYTES, maxHeaderListSize: MAX_HEADER_BYTES },
      maxHeaderListPairs: MAX_HTTP2_HEADER_LINES,
      maxSendHeaderBlockLength: MAX_HEADER_BYTES,
      // Flow control bounds memory. Node's own count never forgets what cancelled streams had queued.
      maxSessionMemory: 2 ** 20,
      strictSingleValueFields: false,
      strictFieldWhitespaceValidation: false,
    };
    const session = connect(origin, options);
    this.#session = session;
    this.canceller = new Canceller(session, STREAM_WINDOW_BYTES);
    const timer = setInterval(() => this.#check(), CHECK_INTERVAL_MS).unref();
    session.once('connect', () => session.destroyed || session.setLocalWindowSize(SESSION_WINDOW_BYTES));
    // Node is about to destroy every stream, with whatever a slow reader hasn't taken yet.
    const salvage = () => this.#transfers.values().forEach((transfer) => transfer.salvage());
    socket.prependListener('error', salvage).prependListener('close', salvage);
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
    if (authority) lines.push(':authority', authority);
    const stream = this.#session.request(lines.concat(headers), { endStream: body === undefined });
    const transfer = new Http2Transfer(this, stream, receiver);
    const slot = this.#transfers.add(transfer);
    stream.on('close', () => this.#forget(slot));
    this.#used = true;
    if (Buffer.isBuffer(body)) stream.end(body);
    else if (body) streamBody(body, stream);
    return transfer;
  }

  /** Ends the connection once nobody awaits a stream on it. */
  close(): void {
    this.#closing = true;
    if (!this.#transfers.values().some((transfer) => transfer.awaited)) this.#session.destroy();
  }

  #forget(slot: number): void {
    this.#transfers.delete(slot);
    if (this.#closing && this.#transfers.size === 0) this.#session.destroy();
  }

  /** nghttp2 can stop a session without telling Node, and a dead peer is silent too. Only asking shows either. */
  #check(): void {
    const session = this.#session;
    if (session.destroyed) return;
    if (!this.heard) return session.destroy(new Error('the HTTP/2 connection has stopped answering'));
    if (this.#transfers.size === 0 && !this.#used) return session.destroy();
    this.#used = false;
    this.heard = false;
    // Empty SETTINGS are acknowledged like a PING, which Node won't send after a GOAWAY.
    session.settings({}, () => (this.heard = true));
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

  get bufferedBytes(): number {
    return this.#receiver ? this.#stream.readableLength : 0;
  }

  resume(): void {
    if (this.#receiver) this.#stream.resume();
  }

  abort(): void {
    if (this.#finish()) this.#channel.canceller.cancel(this.#stream);
  }

  /** Hands over the rest of a response that has arrived whole. */
  salvage(): void {
    const stream = this.#stream;
    if (!stream.closed || stream.destroyed) return;
    while (stream.read() !== null);
    this.#onEnd();
  }

  #onResponse(status: number, raw: string[]): void {
    this.#answered = true;
    this.#channel.heard = true;
    this.#receiver?.onHead(status, filterHeaders(raw, isEndToEnd));
  }

  #onData(chunk: Buffer): void {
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
