import { createHash, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import type { IncomingMessage } from 'node:http';
import * as https from 'node:https';
import type { Duplex } from 'node:stream';
import { text } from 'node:stream/consumers';
import { connect } from 'node:tls';
import type { Test } from 'tap';
import { SPDY_FRAMES } from '../../testing/fixtures/frames.ts';
import { eventually, type Cluster, type Endpoint } from '../../testing/index.ts';
import { EXEC, type startKubelet } from '../../testing/stand-ins/kubelet-server.ts';

const PROTOCOLS = ['v4.channel.k8s.io', 'v3.channel.k8s.io', 'v2.channel.k8s.io', 'channel.k8s.io'];
const SPDY = { connection: 'Upgrade', upgrade: 'SPDY/3.1', 'x-stream-protocol-version': PROTOCOLS };
const TOTAL = 50_000_000;

/** Sends TOTAL random bytes, and gives their hash. */
async function pour(socket: Duplex, progress = { sent: 0 }): Promise<string> {
  const hash = createHash('sha256');
  for (; progress.sent < TOTAL; progress.sent += 100_000) {
    const chunk = randomBytes(100_000);
    hash.update(chunk);
    if (!socket.write(chunk)) await once(socket, 'drain');
  }
  return hash.digest('hex');
}

/** The hash of the next TOTAL bytes. */
function drink(socket: Duplex): Promise<string> {
  const hash = createHash('sha256');
  let received = 0;
  return new Promise((resolve, reject) => {
    socket.once('close', () => reject(new Error(`the tunnel closed after ${received} bytes`)));
    socket.on('data', (chunk: Buffer) => {
      hash.update(chunk);
      received += chunk.length;
      if (received >= TOTAL) resolve(hash.digest('hex'));
    });
  });
}

/** `route` is the headers that choose the way from `endpoint` to an apiserver. */
export function testTunnels(
  t: Test,
  cluster: Cluster,
  kubelet: Awaited<ReturnType<typeof startKubelet>>,
  { name, endpoint, route }: { name: string; endpoint: Endpoint; route: Record<string, string> },
): void {
  const { admin, adminToken, alice } = cluster.users;
  const ca = cluster.site.ca.cert;

  async function upgrade(method: string, headers: object, as: object) {
    const accepted = kubelet.accept();
    const options = { method, ca, ...as, agent: false, headers: { ...headers, ...route } };
    const request = https.request(endpoint.url + EXEC, options).end();
    request.on('response', async (refusal) => request.emit('error', new Error(await text(refusal))));
    const [response, client] = (await once(request, 'upgrade')) as [IncomingMessage, Duplex];
    t.teardown(() => client.destroy());
    return { response, client: client.on('error', () => {}), ...(await accepted) };
  }

  void t.test(`SPDY and WebSocket upgrades, ${name}`, async (t) => {
    const token = `base64url.bearer.authorization.k8s.io.${Buffer.from(adminToken.token).toString('base64url')}`;
    const webSocket = {
      connection: 'keep-alive, Upgrade',
      upgrade: 'websocket',
      'sec-websocket-version': '13',
      'sec-websocket-key': randomBytes(16).toString('base64'),
      'sec-websocket-protocol': `${token}, ${PROTOCOLS[0]}`,
    };
    const spdy = await upgrade('POST', SPDY, admin);
    t.same(spdy.request.headersDistinct['x-stream-protocol-version'], PROTOCOLS);
    const browser = await upgrade('GET', webSocket, {});
    t.equal(browser.request.headers['sec-websocket-protocol'], PROTOCOLS[0]);
    for (const { response, client, socket } of [spdy, browser]) {
      t.same(response.headersDistinct['x-line'], ['one', 'two']);
      socket.pipe(socket);
      client.write('echo');
      t.equal(String((await once(client, 'data'))[0]), 'echo');
      client.destroy();
      await once(socket, 'close');
    }
  });

  void t.test(`a refused upgrade is relayed, and what follows it goes nowhere, ${name}`, async (t) => {
    const head = (line: string, headers: object) =>
      [line, 'host: a', ...Object.entries({ ...headers, ...route }).map((pair) => pair.join(': ')), '', ''].join(
        '\r\n',
      );
    const socket = connect({ host: endpoint.host, port: endpoint.port, ca });
    socket.write(
      head(`POST ${EXEC} HTTP/1.1`, { ...SPDY, authorization: `Bearer ${alice.token}` }) +
        head('DELETE /api/v1/nodes/worker HTTP/1.1', { authorization: `Bearer ${adminToken.token}` }),
    );
    const received = await text(socket);
    t.same(received.match(/HTTP\/1.1 \d+/g), ['HTTP/1.1 403']);
    t.match(received, 'pods/exec');
    t.equal((await endpoint.request('/api/v1/nodes/worker')).status, 200);
  });

  void t.test(`50 MB each way, with a slow reader and a half-close, ${name}`, async (t) => {
    const { client, socket } = await upgrade('POST', SPDY, admin);
    const progress = { sent: 0 };
    const down = pour(socket, progress);
    let before = -1;
    await eventually('the kubelet to be held back', () => before === (before = progress.sent), { interval: 300 });
    t.ok(progress.sent < TOTAL * 0.8, `only socket buffers took anything: ${progress.sent} bytes`);

    const [sent, arrived] = await Promise.all([pour(client), drink(socket)]);
    t.equal(arrived, sent, 'up');
    const received = drink(client);
    const expected = await down;
    socket.end();
    t.equal(await received, expected, 'down');
  });

  void t.test(`a slow reader that pings gets the end of the output, ${name}`, async (t) => {
    const { client, socket } = await upgrade('POST', SPDY, admin);
    const frame = SPDY_FRAMES.output(Buffer.alloc(32_768, '.'));
    const output = Buffer.concat([...Array.from({ length: 750 }, () => frame), SPDY_FRAMES.output(Buffer.from('END'))]);
    // Like a container runtime, the kubelet's stand-in closes as soon as the kernel has taken its last byte.
    socket.resume().end(output, () => socket.destroy());

    const chunks: Buffer[] = [];
    let [received, pings] = [0, 0];
    client.on('data', (chunk: Buffer) => {
      chunks.push(chunk);
      received += chunk.length;
      if (received < (pings + 1) * 500_000) return;
      client.write(SPDY_FRAMES.ping(pings++));
      client.pause();
      setTimeout(() => client.resume(), 20);
    });
    await new Promise((resolve) => client.once('close', resolve));
    t.ok(Buffer.concat(chunks).includes('END'), `${received} of ${output.length} bytes`);
  });
}
