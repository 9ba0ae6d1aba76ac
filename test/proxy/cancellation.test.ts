import { once } from 'node:events';
import { constants } from 'node:http2';
import t from 'tap';
import { PODS, startRig, until, WATCH, type Rig } from './rig.ts';

const QUIET = `${WATCH}&quiet`;

/** Serves watches that never pause, and gives a check that a quiet one, opened now, still delivers. */
async function withBystander(rig: Rig, client: Awaited<ReturnType<Rig['client']>>, eventBytes: number) {
  const event = Buffer.alloc(eventBytes);
  let quiet: any;
  rig.apiserver.serve = (request, response) => {
    if (request.url === QUIET) return (quiet = response).writeHead(200).write('');
    if (request.url === PODS) return response.end('ok');
    const next = (error?: Error) => error || request.aborted || response.write(event, next);
    next();
  };
  const { stream } = await client.open(QUIET);
  let received = '';
  stream.on('data', (chunk) => (received += String(chunk))).on('error', () => {});
  return async () => {
    quiet.write('alive');
    return until('the bystander to get an event', () => received === 'alive');
  };
}

for (const [route, path, count, eventBytes] of [
  ['HTTP/2', WATCH, 3000, 200],
  ['busy HTTP/2', `${PODS}?limit=0`, 300, 16_000],
  ['HTTP/2', `${PODS}?limit=0`, 100, 16_000],
] as const) {
  t.test(`a watch outlives ${count} cancellations of busy streams beside it (${route}, ${path})`, async (t) => {
    const rig = await startRig(t);
    const client = await rig.client(route);
    const stillDelivers = await withBystander(rig, client, eventBytes);
    let left = count;
    async function churn() {
      while (left-- > 0) {
        // With no window left, nothing is on its way to this client, whose own nghttp2 would count it.
        const stream = client.http2.request({ ':path': path }).on('error', () => {});
        await once(stream, 'response');
        stream.close(constants.NGHTTP2_CANCEL);
        stream.destroy();
      }
    }
    client.http2.settings({ initialWindowSize: 0 });
    await Promise.all(Array.from({ length: route === 'HTTP/2' && path !== WATCH ? 4 : 50 }, churn));
    client.http2.settings({ initialWindowSize: 65_535 });
    t.ok(await stillDelivers());
    t.equal((await client.request(PODS)).text, 'ok');
    await until('the cancelled streams to be gone', () => rig.inFlight.watches.size === 1);
    t.equal(rig.apiserver.seen.length, count + 2, 'none had to be sent again');
  });
}

t.test('a client may cancel thousands of requests at once', async (t) => {
  const rig = await startRig(t, { maxStreams: 5000 });
  const client = await rig.client('HTTP/2');
  const stillDelivers = await withBystander(rig, client, 1);
  rig.apiserver.serve = (_request, response) => response.writeHead(200).write('');
  const streams = Array.from({ length: 2000 }, () => client.http2.request({ ':path': WATCH }));
  await Promise.all(streams.map((stream) => once(stream, 'response')));
  for (const stream of streams) stream.close(constants.NGHTTP2_CANCEL);
  await until('the cancelled watches to be gone', () => rig.inFlight.watches.size === 1);
  t.ok(await stillDelivers());
});
