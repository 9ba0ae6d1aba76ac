// A client that sends exactly what it is given: no retries, no decoding, and paths and repeated headers untouched.
import { once } from 'node:events';
import type { IncomingHttpHeaders, IncomingMessage } from 'node:http';
import * as http2 from 'node:http2';
import * as https from 'node:https';
import { createInterface } from 'node:readline';
import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';

/** A client certificate, a bearer token, both, or neither. */
export interface Identity {
  cert?: string;
  key?: string;
  token?: string;
}

export interface Target {
  host: string;
  port: number;
  ca: string;
  agent?: https.Agent;
}

export interface RequestOptions {
  method?: string;
  as?: Identity;
  /** An array sends one header line per value. */
  headers?: Record<string, string | string[]>;
  /** A string, Buffer or stream is sent as it is; anything else as JSON. */
  body?: unknown;
  /** `true` for an HTTP/2 connection of its own, or a session from `connect()`. The default is HTTP/1.1. */
  http2?: boolean | http2.ClientHttp2Session;
  /** Use a new HTTP/1.1 connection, not a pooled one. */
  fresh?: boolean;
  signal?: AbortSignal;
}

export interface OpenResponse {
  status: number;
  headers: IncomingHttpHeaders;
  rawHeaders: string[];
  stream: Readable;
  close: () => void;
}

export interface Response extends Omit<OpenResponse, 'stream' | 'close'> {
  body: Buffer;
  text: string;
  /** Undefined when the body isn't JSON. */
  json: any;
}

export function connectHttp2({ host, port, ca }: Target, { cert, key }: Identity = {}): http2.ClientHttp2Session {
  const session = http2.connect(`https://${host}:${port}`, { ca, cert, key, maxSendHeaderBlockLength: 4 << 20 });
  // Its streams get the same error.
  return session.on('error', () => {});
}

function prepare({ as = {}, headers = {}, body }: RequestOptions) {
  const verbatim =
    body === undefined || typeof body === 'string' || body instanceof Uint8Array || body instanceof Readable;
  const payload = (verbatim ? body : JSON.stringify(body)) as string | Uint8Array | Readable | undefined;
  const all: Record<string, string | string[]> = {};
  if (as.token !== undefined) all.authorization = `Bearer ${as.token}`;
  if (payload !== undefined) all['content-type'] = 'application/json';
  if (payload !== undefined && !(payload instanceof Readable))
    all['content-length'] = String(Buffer.byteLength(payload));
  for (const [name, value] of Object.entries(headers)) all[name.toLowerCase()] = value;
  return { headers: all, payload };
}

async function openHttp1(target: Target, path: string, options: RequestOptions): Promise<OpenResponse> {
  const { headers, payload } = prepare(options);
  const { method, signal, as: { cert, key } = {} } = options;
  const agent = options.fresh ? false : target.agent;
  const request = https.request({ ...target, agent, cert, key, method, path, headers, signal });
  if (payload instanceof Readable) {
    request.flushHeaders();
    payload.pipe(request);
  } else {
    request.end(payload);
  }
  // After the headers, a failure shows on the response's stream.
  request.on('error', () => {});
  const [response] = (await once(request, 'response')) as [IncomingMessage];
  const { statusCode = 0, rawHeaders } = response;
  return {
    status: statusCode,
    headers: response.headers,
    rawHeaders,
    stream: response,
    close: () => response.destroy(),
  };
}

function openHttp2(target: Target, path: string, options: RequestOptions): Promise<OpenResponse> {
  const { headers, payload } = prepare(options);
  const shared = typeof options.http2 === 'object' ? options.http2 : undefined;
  const session = shared ?? connectHttp2(target, options.as);
  const stream = session.request(
    { ':method': options.method ?? 'GET', ':path': path, ...headers },
    { endStream: payload === undefined, signal: options.signal },
  );
  if (payload instanceof Readable) payload.pipe(stream);
  else if (payload !== undefined) stream.end(payload);
  if (!shared) stream.once('close', () => session.destroy());

  return new Promise((resolve, reject) => {
    stream.on('error', reject);
    stream.once('close', () => reject(new Error(`the stream closed with code ${stream.rstCode} before a response`)));
    stream.once('response', (received, _flags, rawHeaders: string[]) => {
      const close = () => stream.close(http2.constants.NGHTTP2_CANCEL);
      resolve({ status: Number(received[':status']), headers: received, rawHeaders, stream, close });
    });
  });
}

/** Resolves when the response's headers have arrived. */
export function open(target: Target, path: string, options: RequestOptions): Promise<OpenResponse> {
  return options.http2 ? openHttp2(target, path, options) : openHttp1(target, path, options);
}

export async function readAll({ status, headers, rawHeaders, stream }: OpenResponse): Promise<Response> {
  const body = await buffer(stream);
  return {
    status,
    headers,
    rawHeaders,
    body,
    get text() {
      return body.toString();
    },
    get json() {
      try {
        return JSON.parse(body.toString());
      } catch {
        return undefined;
      }
    },
  };
}

export interface Watch extends OpenResponse {
  /** Every event so far. */
  events: any[];
  /** Undefined while the watch is open. */
  outcome?: 'ended' | Error;
}

export function collectEvents(response: OpenResponse): Watch {
  const watch: Watch = { ...response, events: [] };
  const lines = createInterface({ input: response.stream });
  lines.on('line', (line) => {
    try {
      watch.events.push(JSON.parse(line));
    } catch {
      watch.outcome ??= new Error(`not a watch event: ${line.slice(0, 200)}`);
    }
  });
  lines.on('error', (error) => (watch.outcome ??= error));
  response.stream.on('end', () => (watch.outcome ??= 'ended'));
  response.stream.on('close', () => (watch.outcome ??= new Error('the watch was cut off')));
  return watch;
}
