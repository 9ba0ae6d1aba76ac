import { once } from 'node:events';
import { text } from 'node:stream/consumers';
import t from 'tap';
import { onEveryRoute, PODS, startRig, until, WATCH } from './rig.ts';

onEveryRoute(t, 'a watch is ended between two events', async (t, { apiserver, inFlight }, client) => {
  apiserver.serve = (_request, response) =>
    response.writeHead(200, { 'content-type': 'application/json' }).write('{}\n{');
  const { stream } = await client.open(WATCH);
  await once(stream, 'readable');
  const drained = inFlight.drain(0, 0);
  t.equal(await text(stream), '{}\n');
  await drained;
});

t.test('watches are ended a few at a time', async (t) => {
  const rig = await startRig(t);
  rig.apiserver.serve = (_request, response) => response.writeHead(200).write('');
  const client = await rig.client('HTTP/2');
  const watches = await Promise.all(Array.from({ length: 60 }, () => client.open(WATCH)));
  const ends = watches.map(({ stream }) => text(stream));
  const drained = rig.inFlight.drain(10_000, 0);
  await Promise.any(ends);
  t.ok(rig.inFlight.watches.size > 0);
  await Promise.all([drained, ...ends]);
});

t.test('an HTTP/1.1 client is told not to send another request, and one that it sent ahead never runs', async (t) => {
  const rig = await startRig(t);
  const arrived = Promise.withResolvers<any>();
  rig.apiserver.serve = (_request, response) => arrived.resolve(response);
  const client = await rig.raw(`DELETE ${PODS}/p HTTP/1.1\r\nHost: a\r\n\r\n`.repeat(2));
  const response = await arrived.promise;
  rig.listener.close();
  response.end();
  await client.closed;
  t.match(client.received, 'Connection: close');
  t.equal(rig.apiserver.seen.length, 1);
});

t.test('the last answer is not dropped while its client is still reading it', async (t) => {
  const rig = await startRig(t);
  const socket = (await rig.raw('', { ALPNProtocols: ['h2'], allowHalfOpen: true } as object)).socket;
  await until('the connection', () => rig.listener.connections.size === 1);
  rig.listener.close();
  let left = false;
  const waited = rig.listener.connections.untilIdleHaveLeft(60_000).then(() => left);
  await once(socket, 'end');
  left = true;
  socket.end();
  t.ok(await waited);
});
