// Stands before a real apiserver and answers two paths itself. A real one costs several times what a sidecar does,
// so on a small machine it would fill the cores first. Everything else, Lease renewals included, is passed on.
import { readFileSync } from 'node:fs';
import { createSecureServer } from 'node:http2';
import { Agent, request as send } from 'node:https';
import type { TLSSocket } from 'node:tls';

const { host, port, target, ca, certFile, keyFile, pairs, objectBytes } = JSON.parse(process.argv[2]);
const object = Buffer.from(`${JSON.stringify('x'.repeat(objectBytes - 3))}\n`);
const json = { 'content-type': 'application/json' };
const TICK_MS = 10;

const agents = new Map(
  Object.entries(pairs).map(([name, pair]) => [name, new Agent({ keepAlive: true, ca, ...(pair as object) })]),
);
const anonymous = new Agent({ keepAlive: true, ca });
const endToEnd = (headers: object) =>
  Object.fromEntries(
    Object.entries(headers).filter(([name]) => !/^(:|host$|connection$|transfer-encoding$)/.test(name)),
  );

function passOn(request, response): void {
  const agent = agents.get((request.socket as TLSSocket).getPeerCertificate().subject?.CN as string) ?? anonymous;
  const onward = send(
    target + request.url,
    { agent, method: request.method, headers: endToEnd(request.headersDistinct ?? request.headers) },
    (answer) => {
      response.writeHead(answer.statusCode, endToEnd(answer.headers));
      response.flushHeaders();
      answer.on('error', () => response.destroy()).pipe(response);
    },
  );
  response.on('close', () => onward.destroy());
  request.pipe(onward).on('error', () => response.destroy());
}

/** Each open watch, and how many events a second it asked for. */
const watchers = new Map<any, { perSecond: number; due: number }>();
let lastTick = performance.now();
setInterval(() => {
  const seconds = (performance.now() - lastTick) / 1000;
  lastTick += seconds * 1000;
  for (const [stream, watcher] of watchers) {
    // One event at a time, and none for a watch that is behind, as if the apiserver were waiting for it.
    watcher.due = Math.min(watcher.due + watcher.perSecond * seconds, 2);
    if (watcher.due < 1 || stream.writableLength > 0) continue;
    watcher.due--;
    stream.write(object);
  }
}, TICK_MS);

const tls = { cert: readFileSync(certFile), key: readFileSync(keyFile), requestCert: true, rejectUnauthorized: false };
const options = { ...tls, allowHTTP1: true, maxSessionMemory: 1000, settings: { maxConcurrentStreams: 100 } };
createSecureServer(options, (request, response) => {
  if (!request.url.includes('/namespaces/cheap/')) return passOn(request, response);
  response.writeHead(200, json);
  const perSecond = Number(/perSecond=([\d.]+)/.exec(request.url)?.[1]);
  if (!perSecond) return void response.end(object);
  watchers.set(response.stream, { perSecond, due: Math.random() });
  response.on('close', () => watchers.delete(response.stream));
}).listen({ host, port });
