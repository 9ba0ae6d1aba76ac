/** A client's request and the way to answer it, the same over HTTP/2 and HTTP/1.1. */
import type { IncomingMessage, ServerResponse } from 'node:http';
import type { IncomingHttpHeaders, ServerHttp2Stream } from 'node:http2';
import type { Readable, Writable } from 'node:stream';
import { filterHeaders, firstHeader, isEndToEnd, toHeaderList, type HeaderList } from '../http/headers.ts';
import type { Reply } from '../http/reply.ts';
import type { Connection } from './connection.ts';

export interface Exchange {
  readonly connection: Connection;
  readonly method: string;
  /** Path and query, as sent. */
  readonly target: string;
  readonly authority: string | undefined;
  /** End-to-end only. */
  readonly headers: HeaderList;
  readonly body: Readable | undefined;
  /** The protocol that the client asks to switch to. */
  readonly upgrade: string | undefined;
  /** The response's body, after `start`. Destroying it with an error shows the client that it was cut off. */
  readonly out: Writable;
  /** The client has left, or the response is over. */
  readonly closed: boolean;
  readonly started: boolean;
  onClose(listener: () => void): void;
  /** Sends the head at once. */
  start(status: number, headers: HeaderList): void;
  reply(reply: Reply): void;
}

const EMPTY = Buffer.alloc(0);
const LINGER_MS = 1000;

const isForwarded = (name: string) => isEndToEnd(name) && name !== 'host' && name !== 'expect';
const isNotLength = (name: string) => name !== 'content-length';

export function http2Exchange(
  connection: Connection,
  stream: ServerHttp2Stream,
  fields: IncomingHttpHeaders,
  raw: readonly string[],
): Exchange {
  const method = fields[':method'] ?? '';
  const body = stream.endAfterHeaders ? undefined : stream;
  if (body && fields.expect?.toLowerCase() === '100-continue' && !stream.closed)
    stream.additionalHeaders({ ':status': 100 });
  const listeners: (() => void)[] = [];

  function respond(status: number, headers: HeaderList, endStream: boolean): void {
    stream.respond([':status', String(status), ...headers], { endStream });
    if (body && !body.readableEnded) stream.once('finish', () => refuseRestOfBody(stream));
  }

  stream.on('error', ignore);
  // Without this, a cancelled stream with unread data would never close.
  stream.on('aborted', destroyStream);
  stream.on('close', () => listeners.forEach(call));
  return {
    connection,
    method,
    target: fields[':path'] ?? '',
    authority: fields[':authority'] ?? fields.host,
    headers: filterHeaders(raw, isForwarded),
    body,
    upgrade: undefined,
    out: stream,
    get closed() {
      return stream.closed || stream.destroyed;
    },
    get started() {
      return stream.headersSent;
    },
    onClose: (listener) => void listeners.push(listener),
    start(status, headers) {
      if (!this.closed) respond(status, headers, false);
    },
    reply(reply) {
      if (this.closed) return;
      const bodiless = method === 'HEAD' || reply.body.length === 0;
      respond(reply.status, withLength(reply, method), bodiless);
      if (!bodiless) stream.end(reply.body);
    },
  };
}

export function http1Exchange(
  connection: Connection,
  request: IncomingMessage,
  response: ServerResponse,
  upgrade?: string,
): Exchange {
  const method = request.method ?? '';
  const headers = toHeaderList(request.rawHeaders);
  const body = hasBody(request) ? request : undefined;
  // The absolute form is legal, and the apiserver reads it as its path.
  const [, authority, target = ''] = /^(?:https?:\/\/([^/?]*))?(.*)$/is.exec(request.url ?? '') ?? [];
  const listeners: (() => void)[] = [];
  let closed = false;

  function close(): void {
    if (closed) return;
    closed = true;
    connection.socket.off('close', close);
    listeners.forEach(call);
  }

  function writeHead(status: number, lines: HeaderList): void {
    if (connection.retiring || upgrade || (body && !request.complete)) response.shouldKeepAlive = false;
    response.writeHead(status, [...lines]);
  }

  request.on('error', ignore);
  response.on('error', ignore);
  response.on('close', close);
  // A pipelined response that is still queued hears nothing of its socket.
  connection.socket.on('close', close);
  return {
    connection,
    method,
    target,
    authority: authority ?? firstHeader(headers, 'host'),
    headers: filterHeaders(headers, isForwarded),
    body,
    upgrade,
    out: response,
    get closed() {
      return closed || connection.socket.destroyed;
    },
    get started() {
      return response.headersSent;
    },
    onClose: (listener) => void listeners.push(listener),
    start(status, lines) {
      writeHead(status, lines);
      // flushHeaders() would encode bytes above 127 as UTF-8 a second time.
      response.write(EMPTY);
    },
    reply(reply) {
      writeHead(reply.status, withLength(reply, method));
      response.end(reply.body);
      // Unread data would make the closing socket reset, and the reply could be lost.
      body?.resume();
    },
  };
}

export function hasBody({ headers }: IncomingMessage): boolean {
  return headers['transfer-encoding'] !== undefined || Number(headers['content-length'] ?? 0) > 0;
}

function withLength({ status, headers, body }: Reply, method: string): HeaderList {
  if (status === 204 || status === 304 || (method === 'HEAD' && body.length === 0)) return headers;
  const lines = filterHeaders(headers, isNotLength);
  lines.push('content-length', String(body.length));
  return lines;
}

/**
 * The answer came first. The client learns that it may stop sending, and the stream can close. Not at once: nghttp2
 * counts data that crosses a reset as an attack, and by then most clients have stopped by themselves.
 */
function refuseRestOfBody(stream: ServerHttp2Stream): void {
  stream.on('data', ignore).resume();
  if (stream.readableEnded) return;
  const timer = setTimeout(() => stream.close(), LINGER_MS);
  stream.once('close', () => clearTimeout(timer));
}

function destroyStream(this: ServerHttp2Stream): void {
  this.destroy();
}

function call(listener: () => void): void {
  listener();
}

function ignore(): void {}
