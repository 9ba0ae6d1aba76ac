import type { Duplex } from 'node:stream';
import type { Dispatcher } from 'undici';
import { fieldLines, isEndToEnd, type HeaderFields } from '../http/headers.ts';
import type { Outgoing, Receiver, Transfer } from './transfer.ts';

/** undici doesn't say what it has read ahead. This is its parser's last piece, and the socket's own buffer. */
const READ_AHEAD_BYTES = 128 * 1024;
const ABORTED = new Error('the client has left');

/** `lastRequest` closes the connection afterwards. */
export function sendHttp1(
  dispatcher: Dispatcher,
  outgoing: Outgoing,
  receiver: Receiver,
  lastRequest: boolean,
): Transfer {
  const { method, target, authority, headers, body, upgrade } = outgoing;
  const transfer = new Http1Transfer(receiver);
  const options = {
    method,
    path: target,
    headers: authority === undefined ? headers : ['host', authority, ...headers],
    body,
    upgrade,
    reset: lastRequest,
    // Otherwise undici takes it from each request's Host, and reconnects when that differs.
    servername: 'apiserver',
  };
  dispatcher.dispatch(options as Dispatcher.DispatchOptions, transfer);
  return transfer;
}

class Http1Transfer implements Transfer, Dispatcher.DispatchHandler {
  #receiver: Receiver | undefined;
  #controller: Dispatcher.DispatchController | undefined;

  constructor(receiver: Receiver) {
    this.#receiver = receiver;
  }

  get bufferedBytes(): number {
    return this.#receiver && this.#controller?.paused ? READ_AHEAD_BYTES : 0;
  }

  resume(): void {
    this.#controller?.resume();
  }

  abort(): void {
    if (this.#finish()) this.#controller?.abort(ABORTED);
  }

  onRequestStart(controller: Dispatcher.DispatchController): void {
    this.#controller = controller;
    if (this.#receiver) this.#receiver.onSent();
    else controller.abort(ABORTED);
  }

  onResponseStart(_controller: unknown, status: number, fields: HeaderFields): void {
    if (status >= 200) this.#receiver?.onHead(status, fieldLines(fields, isEndToEnd));
  }

  onResponseData(controller: Dispatcher.DispatchController, chunk: Buffer): void {
    if (this.#receiver?.onData(chunk) === false) controller.pause();
  }

  onResponseEnd(): void {
    this.#finish()?.onEnd();
  }

  onRequestUpgrade(controller: Dispatcher.DispatchController, _status: number, _parsed: unknown, socket: Duplex): void {
    const headers = (controller.rawHeaders as Buffer[]).map((item) => item.toString('latin1'));
    this.#finish()?.onUpgrade(headers, socket);
  }

  onResponseError(_controller: unknown, error: Error): void {
    this.#finish()?.onError(error);
  }

  #finish(): Receiver | undefined {
    const receiver = this.#receiver;
    this.#receiver = undefined;
    return receiver;
  }
}
