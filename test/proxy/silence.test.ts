// With a fake clock, which drives uvip's timers and undici's.
import { once } from 'node:events';
import { createRequire } from 'node:module';
import { createServer, type AddressInfo } from 'node:net';
import { mock } from 'node:test';
import t from 'tap';
import { PODS, ROUTES, startRig, WATCH, type Rig } from './rig.ts';

const undiciTimers = createRequire(import.meta.url)('undici/lib/util/timers.js');
const realNow = performance.now.bind(performance);

function fakeClock(t: { teardown(callback: () => void): void }) {
  let skipped = 0;
  mock.timers.enable({ apis: ['setTimeout', 'setInterval'] });
  performance.now = () => realNow() + skipped;
  t.teardown(() => mock.timers.reset());
  return (ms: number) => {
    skipped += ms;
    mock.timers.tick(ms);
    undiciTimers.tick(ms);
  };
}

/** Lets whatever is on the loopback sockets arrive, and be answered. */
async function settle(client: Awaited<ReturnType<Rig['client']>>) {
  for (let i = 0; i < 2; i++) await client.request(PODS);
}

t.test('a log that is silent for six minutes goes on', async (t) => {
  const advance = fakeClock(t);
  const rig = await startRig(t);
  const logs: any[] = [];
  rig.apiserver.serve = (request, response) => {
    if (request.url === PODS) return response.end();
    logs.push(response);
    response.writeHead(200).write('');
  };
  const clients = await Promise.all(ROUTES.slice(0, 2).map((route) => rig.client(route)));
  const streams = await Promise.all(clients.map((client) => client.open(`${PODS}/p/log?follow=true`)));
  const other = await rig.client('HTTP/2');
  for (let seconds = 0; seconds < 360; seconds += 5) {
    advance(5000);
    await settle(other);
  }
  for (const log of logs) log.write('line\n');
  for (const { stream } of streams) t.equal(String((await once(stream, 'data'))[0]), 'line\n');
  mock.timers.reset();
});

for (const afterGoaway of [false, true]) {
  t.test(`an HTTP/2 connection that hangs ${afterGoaway ? 'after a GOAWAY ' : ''}is found within 20 s`, async (t) => {
    const advance = fakeClock(t);
    const rig = await startRig(t);
    const link = await rig.interpose();
    rig.apiserver.serve = (request, response) => (request.url === PODS ? response.end() : response.write('event'));
    const client = await rig.client('HTTP/2');
    const { stream } = await client.open(WATCH);
    const failure = once(stream.resume(), 'error');
    if (afterGoaway) rig.apiserver.seen[0].stream.session?.goaway();
    await settle(client);
    link.hangFirst();
    for (let seconds = 0; seconds < 20; seconds += 5) {
      advance(5000);
      await settle(client);
    }
    t.match(await failure, [{ code: 'ERR_HTTP2_STREAM_ERROR' }]);
    mock.timers.reset();
  });
}

t.test('a write is not moved to an older server because the newer one is too busy for a handshake', async (t) => {
  const rig = await startRig(t, { peers: [35] });
  const newer = rig.members[1];
  const clients = await Promise.all(ROUTES.map((route) => rig.client(route)));
  const advance = fakeClock(t);
  let answersOthers = true;
  const silent = createServer((socket) => {
    socket.on('error', () => {}).resume();
    if (answersOthers) newer.upstream.lastAnswerAt = performance.now();
    advance(5000);
  });
  await once(silent.unref().listen(0, '127.0.0.1'), 'listening');
  const address = { host: '127.0.0.1', port: (silent.address() as AddressInfo).port };
  newer.upstream.reconfigure({ ...newer.upstream.plain.destination, address }, undefined);

  const headers = { 'x-kubernetes-client-version': '1.35' };
  for (const client of clients) {
    answersOthers = true;
    rig.apiserver.seen.length = 0;
    const write = () => client.request(PODS, { method: 'POST', body: {}, headers });
    t.match(await write(), { status: 429, headers: { 'retry-after': '1' } });
    t.equal(rig.apiserver.seen.length, 0);
    t.equal((await client.request(PODS, { headers })).status, 200, 'a read loses nothing there');
    answersOthers = false;
    t.equal((await write()).status, 200, 'one that answers nobody is as good as down');
  }
});
