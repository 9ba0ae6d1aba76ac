// Answers with watch events at the rate that the query asks for, or else with a list that never ends.
import { createServer as createHttp1Server } from 'node:http';
import { createServer } from 'node:http2';
import { Readable } from 'node:stream';

const { host, port, http1Port, objectBytes } = JSON.parse(process.argv[2]);
const TICK_MS = 10;
const listPiece = Buffer.alloc(64 * 1024, ' ');

function event(version: number): string {
  const start = `{"type":"MODIFIED","object":{"metadata":{"resourceVersion":"${version}"},"pad":"`;
  return `${start.padEnd(objectBytes - 4, 'x')}"}}\n`;
}

function* endlessList() {
  for (;;) yield listPiece;
}

/** Each open watch, and how many events a second it asked for. */
const watchers = new Map<any, { perSecond: number; due: number }>();
let lastTick = performance.now();
let version = 1;
setInterval(() => {
  const seconds = (performance.now() - lastTick) / 1000;
  lastTick += seconds * 1000;
  const next = Buffer.from(event(++version));
  for (const [stream, watcher] of watchers) {
    // One event at a time, and none for a watch that is behind, as if the apiserver were waiting for it.
    watcher.due = Math.min(watcher.due + watcher.perSecond * seconds, 2);
    if (watcher.due < 1 || stream.writableLength > 0) continue;
    watcher.due--;
    stream.write(next);
  }
}, TICK_MS);

function answer(path: string, stream: any): void {
  const perSecond = Number(/perSecond=([\d.]+)/.exec(path)?.[1]);
  if (!perSecond) return void Readable.from(endlessList()).pipe(stream);
  watchers.set(stream, { perSecond, due: Math.random() });
  stream.on('close', () => watchers.delete(stream));
}

const headers = { 'content-type': 'application/json' };
const options = { maxSessionMemory: 2 ** 20, streamResetBurst: 100_000, streamResetRate: 100_000 };
createServer(options)
  .on('stream', (stream, { ':path': path = '' }) => {
    stream.on('error', () => {}).respond(headers);
    answer(path, stream);
  })
  .listen({ host, port });
createHttp1Server(({ url = '' }, response) => {
  response.writeHead(200, headers).flushHeaders();
  answer(url, response);
}).listen({ host, port: http1Port });
