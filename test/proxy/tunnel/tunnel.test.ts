import { once } from 'node:events';
import type { Duplex } from 'node:stream';
import t from 'tap';
import { PODS, startRig, until, type Rig } from '../rig.ts';

const UPGRADE = `POST ${PODS}/p/exec HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\n\r\n`;
const AGREED = 'HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\n\r\n';

/** The server's end of the next upgrade, before it has answered. */
async function nextUpgrade({ apiserver }: Rig) {
  const [, socket, head] = (await once(apiserver.server, 'upgrade')) as [unknown, Duplex, Buffer];
  const made = { socket, received: String(head), closed: new Promise((resolve) => socket.once('close', resolve)) };
  socket.allowHalfOpen = true;
  socket.on('data', (chunk) => (made.received += String(chunk))).on('error', () => {});
  return made;
}

t.test('bytes that come with either head are carried, and either side may finish first', async (t) => {
  const rig = await startRig(t);
  for (const first of ['client', 'server']) {
    const upgrade = nextUpgrade(rig);
    const client = await rig.raw(`${UPGRADE}early,`, { allowHalfOpen: true } as object);
    const server = await upgrade;
    server.socket.write(`${AGREED}early,`);
    const [one, other] = first === 'client' ? [client, server] : [server, client];
    await until('the tunnel', () => rig.inFlight.streams === 1);
    one.socket.end('last');
    await once(other.socket, 'end');
    other.socket.end('last');
    await Promise.all([client.closed, server.closed]);
    t.same([client.received, server.received], [`${AGREED}early,last`, 'early,last'], first);
    await until('the tunnel to be gone', () => rig.inFlight.streams === 0);
  }
});

t.test('after a refusal the connection closes, and later bytes reach nobody', async (t) => {
  const rig = await startRig(t);
  for (const status of [200, 403, 404]) {
    const upgrade = nextUpgrade(rig);
    const client = await rig.raw(`${UPGRADE}DELETE ${PODS} HTTP/1.1\r\nHost: a\r\n\r\n`);
    const server = await upgrade;
    server.socket.once('end', () => server.socket.end());
    server.socket.write(`HTTP/1.1 ${status} No\r\nContent-Length: 2\r\n\r\nno`);
    await Promise.all([client.closed, server.closed]);
    t.match(client.received, new RegExp(`^HTTP/1.1 ${status}[^]*Connection: close[^]*no$`));
    t.same([server.received, rig.apiserver.seen], ['', []]);
  }
});

t.test('an upgrade whose answer is lost is not repeated, since it may have run a command', async (t) => {
  const rig = await startRig(t);
  const upgrade = nextUpgrade(rig);
  const client = await rig.raw(UPGRADE.replace('POST', 'GET'));
  (await upgrade).socket.destroy();
  await client.closed;
  t.match(client.received, /^HTTP\/1.1 502/);
});

t.test('a client that leaves before the answer ends the request', async (t) => {
  const rig = await startRig(t);
  const upgrade = nextUpgrade(rig);
  const client = await rig.raw(UPGRADE);
  const server = await upgrade;
  server.socket.once('end', () => server.socket.end());
  client.socket.destroy();
  t.ok(await until("the server's connection to close", () => server.socket.destroyed));
});

t.test("a server's silence ends the tunnel", async (t) => {
  const rig = await startRig(t);
  const upgrade = nextUpgrade(rig);
  const client = await rig.raw(UPGRADE);
  const server = await upgrade;
  server.socket.once('end', () => server.socket.end()).write(AGREED);
  await until('the tunnel', () => rig.inFlight.streams === 1);
  rig.upstream.cutConnections(new Error('silence'));
  await client.closed;
  t.equal(client.received, AGREED);
});
