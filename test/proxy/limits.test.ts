import { once } from 'node:events';
import { connect } from 'node:net';
import { PassThrough } from 'node:stream';
import t from 'tap';
import { Refusal } from '../../src/kube/status.ts';
import { bodyOf, ca, linesOf, onEveryRoute, PODS, shed, startRig, until, WATCH, type Rig } from './rig.ts';

const CRDS = '/apis/apiextensions.k8s.io/v1/customresourcedefinitions';
const PREFACE = 'PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0';
const get = (path: string, headers = '') => `GET ${path} HTTP/1.1\r\nHost: a\r\n${headers}\r\n`;
const serveWatches: Rig['apiserver']['serve'] = (request, response) =>
  request.url === WATCH ? response.writeHead(200).write('') : response.end('ok');

onEveryRoute(t, 'thousands of header lines, and long ones, all arrive', async (t, { apiserver }, client) => {
  for (const values of [Array(5000).fill('g'), Array(3).fill('x'.repeat(30_000))]) {
    t.equal((await client.request(PODS, { headers: { g: values } })).status, 200);
    t.equal(linesOf(apiserver.seen.at(-1)!.rawHeaders, 'g').join(), values.join());
  }
});

t.test('HTTP/1.1 headers pass up to 1 MiB, and get 431 beyond', async (t) => {
  const rig = await startRig(t);
  for (const [size, status] of [
    [1_040_000, '200'],
    [1_060_000, '431'],
  ] as const) {
    const client = await rig.raw(get(PODS, `X: ${'x'.repeat(size)}\r\n`));
    t.equal(await until('an answer', () => client.received.slice(9, 12)), status);
  }
});

t.test('too many HTTP/2 headers cost their stream, not the connection', async (t) => {
  const client = await (await startRig(t)).client('HTTP/2');
  await client.request(PODS);
  // Each repeat is one byte on the wire.
  t.equal((await client.request(PODS, { headers: { g: Array(5000).fill('x'.repeat(5)) } })).status, 200);
  await t.rejects(client.request(PODS, { headers: { g: Array(600).fill('x'.repeat(2000)) } }));
  t.equal((await client.request(PODS)).status, 200);
});

t.test('requests with large headers take at most 100 sockets for one connection', async (t) => {
  const rig = await startRig(t);
  rig.apiserver.serve = serveWatches;
  const client = await rig.client('HTTP/2');
  const goaway = once(client.http2, 'goaway');
  const headers = { g: Array(20).fill('x'.repeat(2000)) };
  for (let i = 0; i < 100; i++) await client.open(WATCH, { headers });
  t.match(await client.request(PODS, { headers }), { status: 429, headers: { 'retry-after': '1' } });
  await goaway;
  t.same([rig.apiserver.sockets.size, rig.inFlight.watches.size], [100, 100]);
});

t.test('a connection is told its limit of streams, and watches share few sockets', async (t) => {
  const rig = await startRig(t, { maxStreams: 250 });
  rig.apiserver.serve = serveWatches;
  const client = await rig.client('HTTP/2');
  await Promise.all(Array.from({ length: 249 }, () => client.open(WATCH)));
  t.equal(client.http2.remoteSettings.maxConcurrentStreams, 250);
  t.equal(rig.apiserver.sockets.size, 3);
  t.equal((await client.request(PODS)).text, 'ok');
});

t.test('at --max-connections, a flood displaces only itself', async (t) => {
  const rig = await startRig(t, { maxConnections: 4 });
  rig.apiserver.serve = serveWatches;
  const idle = await rig.raw();
  const watcher = await rig.raw(get(WATCH));
  await until('the watch', () => rig.inFlight.watches.size === 1);
  for (let i = 0; i < 10; i++) {
    const flooder = await rig.raw(get(PODS), { localAddress: '127.0.0.2' });
    await until('its answer', () => flooder.received.includes('ok'));
  }
  t.equal(rig.listener.connections.size, 4);
  t.same([idle.socket.destroyed, watcher.socket.destroyed], [false, false]);
});

t.test('silent sockets lock nobody out, and when all are busy a newcomer is closed', async (t) => {
  const rig = await startRig(t, { maxConnections: 3 });
  rig.apiserver.serve = serveWatches;
  const silent = Array.from({ length: 10 }, () => connect(rig.port, '127.0.0.1').on('error', () => {}));
  await until('the surplus to be closed', () => silent.filter((socket) => socket.destroyed).length === 7);
  for (let open = 1; open <= 3; open++) {
    await rig.raw(get(WATCH));
    await until('the watch', () => rig.inFlight.watches.size === open);
  }
  await t.rejects(rig.raw());
  t.equal(rig.inFlight.watches.size, 3);
  t.match(rig.logs, [{ msg: 'closing new connections' }]);
});

t.test(
  'an address that keeps every connection busy gives way to a newcomer, and not the other way round',
  async (t) => {
    const rig = await startRig(t, { maxConnections: 4 });
    rig.apiserver.serve = serveWatches;
    async function watch(localAddress) {
      const client = await rig.raw(get(WATCH), { localAddress });
      await until('its answer', () => client.received.includes('200'));
      return client;
    }
    const greedy = [];
    for (let i = 0; i < 4; i++) greedy.push(await watch('127.0.0.2'));
    const newcomer = await watch('127.0.0.3');
    await greedy[3].closed;
    await t.rejects(watch('127.0.0.2'));
    t.equal(newcomer.socket.destroyed, false);
    t.same(await shed(rig), { 'connection-evicted': 1, 'connection-refused': 1 });
  },
);

t.test('behind a balancer that hides addresses, a credential that has most connections gives way', async (t) => {
  const rig = await startRig(t, { maxConnections: 4 });
  rig.apiserver.serve = serveWatches;
  const clients = [];
  for (const token of ['greedy', 'greedy', 'greedy', 'modest', 'newcomer']) {
    const client = await rig.raw(get(WATCH, `Authorization: Bearer ${token}\r\n`));
    await until('its answer', () => client.received.includes('200'));
    clients.push(client);
  }
  await clients[2].closed;
  t.same(
    clients.map(({ socket }) => socket.destroyed),
    [false, false, true, false, false],
  );
});

t.test('plain HTTP is told to use HTTPS', async (t) => {
  const response = await fetch(`http://127.0.0.1:${(await startRig(t)).port}/version`);
  t.match([response.status, await response.text()], [400, /speaks HTTPS/]);
});

t.test('a body in one-byte pieces is not collected, and one in small pieces arrives whole', async (t) => {
  const rig = await startRig(t);
  rig.gate.changeCrd = ({ send }: any) => send();
  rig.apiserver.serve = async (request, response) => response.end(await bodyOf(request));
  const post = (piece: string, count: number) => {
    const pieces = `${piece.length.toString(16)}\r\n${piece}\r\n`.repeat(count);
    return rig.raw(`POST ${CRDS} HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n${pieces}0\r\n\r\n`);
  };
  const refused = await post('x', 6000);
  await until('the refusal', () => refused.received.includes('too many pieces'));
  t.match(refused.received, /^HTTP\/1.1 400/);
  const line = 'description: 20 bytes';
  const taken = await post(line, 6000);
  await until('the echo', () => taken.received.endsWith(`\r\n\r\n${line.repeat(6000)}`));
});

t.test('a path over 16 KiB, or over 10,000 parameters, gets 414', async (t) => {
  const client = await (await startRig(t)).client('HTTP/1.1');
  const targets = [16_384, 16_385].map((size) => '/'.padEnd(size, 'x'));
  targets.push(...[9999, 10_000].map((count) => `${PODS}?${'&'.repeat(count)}`), `${PODS}?a=${'x'.repeat(500_000)}`);
  const statuses = [];
  for (const target of targets) statuses.push((await client.request(target)).status);
  t.same(statuses, [200, 414, 200, 414, 200]);
});

t.test('idle and dead connections are closed, and live watches are not', async (t) => {
  const rig = await startRig(t);
  rig.apiserver.serve = serveWatches;
  const { connections } = rig.listener;
  const slowHeaders = await rig.raw('GET / HT');
  const idle = await rig.client('HTTP/2');
  await idle.request(PODS);
  const watcher = await rig.client('HTTP/2');
  await watcher.open(WATCH);
  // It begins HTTP/2 and never answers a PING.
  const dead = await rig.raw(PREFACE, { ALPNProtocols: ['h2'] });
  await until('all four to be open', () => connections.size === 4);

  const pinged = [idle, watcher].map(({ http2 }) => once(http2, 'ping'));
  connections.sweep(performance.now());
  await Promise.all(pinged);
  await Promise.all([idle, watcher].map(({ http2 }) => new Promise((resolve) => http2.ping(resolve))));
  connections.sweep(performance.now());
  await dead.closed;
  await until('the dead one to be gone', () => connections.size === 3);

  await new Promise((resolve) => watcher.http2.ping(resolve));
  const goaway = once(idle.http2, 'goaway');
  connections.sweep(performance.now() + 91_000);
  await Promise.all([goaway, slowHeaders.closed]);
  await until('the idle ones to be gone', () => connections.size === 1);
  t.equal(rig.inFlight.watches.size, 1);
});

t.test('after a GOAWAY, a dead client is still found and a live one is kept', async (t) => {
  const rig = await startRig(t);
  rig.apiserver.serve = serveWatches;
  const { connections } = rig.listener;
  const live = await rig.client('HTTP/2');
  await live.open(WATCH);
  const fields = `\x82\x87\x04${String.fromCharCode(WATCH.length)}${WATCH}\x01\x01a`;
  const request = `\0\0${String.fromCharCode(fields.length)}\x01\x05\0\0\0\x01${fields}`;
  await rig.raw(PREFACE + request, { ALPNProtocols: ['h2'] });
  await until('both watches', () => rig.inFlight.watches.size === 2);
  connections.retireAll();
  connections.sweep(performance.now());
  await once(live.http2, 'remoteSettings');
  await new Promise((resolve) => live.http2.settings({}, resolve));
  connections.sweep(performance.now());
  await until('the dead one to be gone', () => connections.size < 2);
  t.equal(rig.inFlight.watches.size, 1);
});

onEveryRoute(t, 'a CRD change over 3 MiB gets 413', async (t, _rig, client) => {
  const { status, json } = await client.request(CRDS, { method: 'POST', body: Buffer.alloc(3 * 2 ** 20 + 1) });
  t.same([status, json.reason], [413, 'RequestEntityTooLarge']);
});

t.test('bodies that one client makes uvip hold are bounded, and others are still served', async (t) => {
  const rig = await startRig(t);
  rig.gate.changeCrd = ({ send }: any) => send();
  rig.apiserver.serve = async (request, response) => response.end(await bodyOf(request));
  const hog = await rig.client('HTTP/2');
  const chunk = Buffer.alloc(65_536);
  const answers = Array.from({ length: 24 }, () => {
    const body = new PassThrough();
    for (let i = 0; i < 47; i++) body.write(chunk);
    return hog.request(CRDS, { method: 'POST', body });
  });
  t.match(await Promise.any(answers), { status: 429, headers: { 'retry-after': '1' } });
  const other = await rig.client('HTTP/2');
  t.equal((await other.request(CRDS, { method: 'POST', body: 'x'.repeat(200_000) })).body.length, 200_000);
  const admin = await rig.client('HTTP/2', await ca.issue({ user: 'admin' }));
  t.equal((await admin.request(CRDS, { method: 'POST', body: Buffer.alloc(3_000_000) })).body.length, 3_000_000);
});

t.test('no path, method or header becomes a metric label', async (t) => {
  const rig = await startRig(t);
  const client = await rig.client('HTTP/2');
  const series = async () => (await rig.registry.metrics()).split('\n').length;
  await client.request('/apis/g/v/r', { method: 'M' });
  const before = await series();
  for (let i = 0; i < 20; i++) {
    await client.request(`/apis/g${i}/v${i}/r${i}`, { method: `M${i}`, headers: { 'user-agent': `u${i}` } });
  }
  t.equal(await series(), before);
});

t.test("a held write's headers count towards the gate's bytes", async (t) => {
  const rig = await startRig(t);
  const weights: number[] = [];
  rig.gate.admit = ({ bytes }) => {
    weights.push(bytes);
    throw new Refusal(503, 'test', 'closed');
  };
  const client = await rig.client('HTTP/1.1');
  const options = { method: 'POST', headers: { padding: 'x'.repeat(500_000) }, body: 'x'.repeat(1000) };
  t.equal((await client.request('/apis/example.com/v1/widgets', options)).status, 503);
  t.ok(weights[0] > 501_000 && weights[0] < 502_000, `${weights[0]} bytes`);
});
