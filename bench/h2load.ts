import { execFile } from 'node:child_process';
import { readFileSync, rmSync } from 'node:fs';
import { promisify } from 'node:util';
import { systemProgram } from '../testing/index.ts';

export interface Load {
  url: string;
  /** Requests in all, or else `seconds`. */
  requests?: number;
  seconds?: number;
  /** Before `seconds`, and not counted. */
  warmUpSeconds?: number;
  connections: number;
  /** Per connection. */
  streams: number;
  /** Over all connections. Without it, each stream asks again as soon as it is answered. */
  perSecond?: number;
  /** Streams to open in each second, or as near as whole connections allow. Without it, all connect at once. */
  opensPerSecond?: number;
  /** For a server without HTTP/2: one connection for each stream. */
  http1?: boolean;
  /** 429s are expected, and counted apart. */
  mayShed?: boolean;
  token?: string;
  method?: string;
  bodyFile?: string;
  /** Where to keep each request's latency. */
  logFile?: string;
}

export function h2loadCommand(load: Load): string[] {
  const { url, requests, seconds, connections, streams, perSecond, http1, token, method, bodyFile, logFile } = load;
  return [
    systemProgram('h2load') ?? 'h2load',
    requests ? `-n${requests}` : `-D${seconds}`,
    ...(load.warmUpSeconds ? [`--warm-up-time=${load.warmUpSeconds}`] : []),
    ...(http1 ? ['--h1', `-c${connections * streams}`] : [`-c${connections}`, `-m${streams}`]),
    ...(load.opensPerSecond ? [`-r${Math.ceil(load.opensPerSecond / (http1 ? 1 : streams))}`] : []),
    ...(perSecond ? [`--rps=${perSecond / connections}`] : []),
    ...(token ? ['-H', `authorization: Bearer ${token}`] : []),
    ...(method ? ['-H', `:method: ${method}`] : []),
    ...(bodyFile ? ['-d', bodyFile, '-H', 'content-type: application/json'] : []),
    ...(logFile ? [`--log-file=${logFile}`] : []),
    url,
  ];
}

/** Throws unless every request succeeded: a refusal is cheap, and would flatter the proxy. */
export async function h2load(load: Load): Promise<{ answered: number; refused: number; latencies: number[] }> {
  if (load.logFile) rmSync(load.logFile, { force: true });
  const [program, ...args] = h2loadCommand(load);
  const { stdout } = await promisify(execFile)(program, args, { timeout: 300_000 });
  const [answered, refused] =
    /status codes: (\d+) 2xx, 0 3xx, (\d+) 4xx, 0 5xx/.exec(stdout)?.slice(1).map(Number) ?? [];
  const failed = load.mayShed ? ' 0 errored' : ' 0 failed, 0 errored';
  if (!(answered >= (load.requests ?? 1)) || !stdout.includes(failed)) {
    throw new Error(`not every request to ${load.url} succeeded:\n${stdout}`);
  }
  const lines = load.logFile ? readFileSync(load.logFile, 'utf8').trim().split('\n') : [];
  return { answered, refused, latencies: lines.map((line) => Number(line.split('\t')[2])) };
}
