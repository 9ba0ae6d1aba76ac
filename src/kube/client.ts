import type { Dispatcher } from 'undici';
import * as v from 'valibot';
import { fieldLines, type HeaderList } from '../http/headers.ts';
import type { Reply } from '../http/reply.ts';
import { parseJson } from '../runtime/json.ts';

/** A way to reach one apiserver, with the credentials to present. */
export interface Endpoint {
  readonly dispatcher: Dispatcher;
  readonly headers: HeaderList;
  /** What precedes `/api` in the server's URL, if anything. */
  readonly pathPrefix?: string;
}

export interface KubeRequest {
  readonly method?: 'GET' | 'POST' | 'PUT' | 'PATCH' | 'DELETE';
  /** Path and query. */
  readonly path: string;
  /** Sent as JSON. */
  readonly body?: unknown;
  readonly contentType?: string;
  readonly accept?: string;
  readonly headers?: HeaderList;
  /** For the whole exchange. 10 s by default. */
  readonly timeoutMs?: number;
  readonly signal?: AbortSignal;
}

/** uvip's own calls to the Kubernetes API. Nothing here retries. */
export interface KubeClient {
  /** Resolves whatever the status. */
  send(request: KubeRequest): Promise<Reply>;
  /** Rejects with an ApiError unless the status is 2xx. */
  json<T>(request: KubeRequest): Promise<T>;
  /** Resolves, like `json`, once the response starts, to its lines as they arrive. */
  lines(request: KubeRequest): Promise<AsyncIterable<string>>;
  /** True while calls are bound to fail for a cause that is in the log already, so that callers needn't repeat it. */
  readonly inOutage?: (() => boolean) | undefined;
}

export class ApiError extends Error {
  readonly status: number;

  constructor(status: number, message: string) {
    super(message);
    this.status = status;
  }
}

export class ResponseTooLarge extends Error {}

export function hasStatus(error: unknown, ...statuses: number[]): boolean {
  return error instanceof ApiError && statuses.includes(error.status);
}

/** The JSON of a successful reply. Otherwise throws an ApiError with the server's own explanation. */
export function parseReply<T>(request: KubeRequest, reply: Reply): T {
  if (reply.status >= 300) throw replyError(request, reply);
  return JSON.parse(reply.body.toString()) as T;
}

const MAX_BODY_BYTES = 128 * 2 ** 20;

/** `endpoint` is asked anew for each request, so that credentials and servers can change. */
export function createClient(endpoint: () => Endpoint | Promise<Endpoint>, inOutage?: () => boolean): KubeClient {
  async function open(request: KubeRequest) {
    const { dispatcher, headers: credentials, pathPrefix = '' } = await endpoint();
    const headers = [...credentials, ...(request.headers ?? []), 'accept', request.accept ?? 'application/json'];
    if (request.body !== undefined) headers.push('content-type', request.contentType ?? 'application/json');
    const deadline = startDeadline(request);
    try {
      const response = await dispatcher.request({
        method: request.method ?? 'GET',
        path: pathPrefix + request.path,
        headers,
        body: request.body === undefined ? null : JSON.stringify(request.body),
        signal: deadline.signal,
        headersTimeout: 0,
        bodyTimeout: 0,
      });
      response.body.once('close', deadline.clear);
      return response;
    } catch (error) {
      deadline.clear();
      throw error;
    }
  }

  async function send(request: KubeRequest): Promise<Reply> {
    const response = await open(request);
    return {
      status: response.statusCode,
      headers: fieldLines(response.headers),
      body: await readAll(response.body),
    };
  }

  return {
    send,
    inOutage,
    json: async (request) => parseReply(request, await send(request)),
    async lines(request) {
      const { statusCode, body } = await open(request);
      if (statusCode >= 300) throw replyError(request, { status: statusCode, body: await readAll(body) });
      return splitLines(body);
    },
  };
}

/** Unlike AbortSignal.any with AbortSignal.timeout, this leaves no timer and nothing on a long-lived signal. */
function startDeadline({ signal, timeoutMs = 10_000, method = 'GET', path }: KubeRequest) {
  signal?.throwIfAborted();
  const controller = new AbortController();
  const expire = () => controller.abort(new Error(`${method} ${path}: no answer within ${timeoutMs} ms`));
  const timer = setTimeout(expire, timeoutMs);
  const cancel = () => controller.abort(signal?.reason);
  signal?.addEventListener('abort', cancel);
  const clear = () => {
    clearTimeout(timer);
    signal?.removeEventListener('abort', cancel);
  };
  return { signal: controller.signal, clear };
}

const StatusSchema = v.object({ message: v.string() });

export function replyError({ method = 'GET', path }: KubeRequest, { status, body }: Omit<Reply, 'headers'>): ApiError {
  return new ApiError(status, `${method} ${path.split('?')[0]}: ${status} ${explanationOf(body)}`);
}

/** The start of a Status's message, or of any other body. */
export function explanationOf(body: Buffer): string {
  // The Status of an invalid object has every cause twice.
  const text = body.toString('utf8', 0, 65_536);
  const json = parseJson(text);
  return (v.is(StatusSchema, json) ? json.message : text).trim().slice(0, 500);
}

/**
 * undici's `maxResponseSize` is set for a whole pool, and these pools also carry watches and clients' requests.
 * `node:stream/consumers` has no bound, and copies through a Blob, which raises the peak memory of a large list.
 */
async function readAll(body: AsyncIterable<Buffer>): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of body) {
    size += chunk.length;
    if (size > MAX_BODY_BYTES) throw new ResponseTooLarge(`the response is larger than ${MAX_BODY_BYTES} bytes`);
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}

/** Not `node:readline`, which has no bound on a line, and would pass on half an event when a watch is cut short. */
async function* splitLines(body: AsyncIterable<Buffer>): AsyncIterable<string> {
  let partial: Buffer[] = [];
  let size = 0;
  for await (let chunk of body) {
    for (let end = chunk.indexOf(0x0a); end >= 0; end = chunk.indexOf(0x0a)) {
      yield Buffer.concat([...partial, chunk.subarray(0, end)]).toString();
      partial = [];
      size = 0;
      chunk = chunk.subarray(end + 1);
    }
    partial.push(chunk);
    size += chunk.length;
    if (size > MAX_BODY_BYTES) throw new Error(`a line is longer than ${MAX_BODY_BYTES} bytes`);
  }
}
