import { PassThrough, Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import t from 'tap';
import { PODS, shed, startRig, until } from '../rig.ts';
import { ENCODERS } from '../watch/events.ts';

const CAP = 2 * 2 ** 20;

/** Lists and watches without end, as fast as they are read. */
function serveEndlessly(request, response) {
  function* events() {
    for (let version = 6; ; version++) yield ENCODERS['application/json']({ type: 'ADDED', version, padding: 5000 });
  }
  Readable.from(events()).pipe(response.writeHead(200, { 'content-type': 'application/json' }));
}

async function stall(rig, client, path, count) {
  const opened = [];
  for (let i = 0; i < count; i++) opened.push((await client.open(path)).stream.on('error', () => {}));
  return opened;
}

async function untilShed(rig, cause) {
  await until(cause, async () => (await shed(rig))[cause] > 0);
  await until('the buffers to fit', () => (rig.buffers.enforce(performance.now()), rig.buffers.bytes <= CAP));
}

t.test('stalled lists are cut, the oldest first, and a reader that keeps up is not', async (t) => {
  const rig = await startRig(t, { bufferBytes: CAP });
  rig.apiserver.serve = serveEndlessly;
  const reader = await (await rig.client('HTTP/2')).open(PODS);
  let read = 0;
  reader.stream.on('data', ({ length }) => (read += length));
  const client = await rig.client('busy HTTP/2');
  const [oldest] = await stall(rig, client, PODS, 1);
  await until('it to be seen', () => rig.buffers.bytes > 200_000);
  const others = await stall(rig, client, PODS, 12);
  await untilShed(rig, 'slow-client');

  await t.rejects(buffer(oldest), 'it sees an error, not a short list');
  t.ok(
    others.some(({ closed }) => !closed),
    'no more are cut than must be',
  );
  const before = read;
  await until('the reader to go on', () => read > before + CAP);
});

t.test('stalled watches end cleanly, between two events', async (t) => {
  const rig = await startRig(t, { bufferBytes: CAP });
  rig.apiserver.serve = serveEndlessly;
  const client = await rig.client('HTTP/2');
  const path = `${PODS}?watch=1&resourceVersion=5`;
  const [oldest] = await stall(rig, client, path, 1);
  await until('it to be seen', () => rig.buffers.bytes > 200_000);
  await stall(rig, client, path, 8);
  await untilShed(rig, 'slow-watch');

  const lines = (await buffer(oldest)).toString().split('\n');
  t.equal(lines.pop(), '');
  const versions = lines.map((line) => Number(JSON.parse(line).object.metadata.resourceVersion));
  t.ok(
    versions.every((version, i) => version === 6 + i),
    `${versions.length} whole events, in order`,
  );
  t.same([oldest.rstCode, Object.keys(await shed(rig))], [0, ['slow-watch']]);
});

t.test('short answers that nobody reads count too, but not a write that waits for its apiserver', async (t) => {
  const rig = await startRig(t, { bufferBytes: CAP });
  const slow = Promise.withResolvers();
  rig.apiserver.serve = ({ method }, response) =>
    method === 'GET' ? response.end(Buffer.alloc(120_000)) : slow.resolve(response);
  const write = (await rig.client('HTTP/2')).request(PODS, { method: 'POST', body: 'x'.repeat(100_000) });
  const response = await slow.promise;
  const client = await rig.client('HTTP/2');
  await new Promise((resolve) => client.http2.settings({ initialWindowSize: 0 }, resolve));
  await stall(rig, client, PODS, 30);
  await untilShed(rig, 'slow-client');
  response.end();
  t.equal((await write).status, 200);
});

t.test('bodies that nobody reads count too', async (t) => {
  const rig = await startRig(t, { bufferBytes: CAP });
  rig.gate.admit = ({ onAbandon }) => new Promise((_, reject) => onAbandon(() => reject(new Error('it has left'))));
  const client = await rig.client('HTTP/2');
  const bodies = Array.from({ length: 20 }, () => new PassThrough());
  for (const body of bodies) client.request('/apis/example.com/v1/widgets', { method: 'POST', body }).catch(() => {});
  let waiting = 0;
  const { admit } = rig.gate;
  rig.gate.admit = (write) => (waiting++, admit(write));
  await until('all to wait at the gate', () => waiting === bodies.length);
  for (const body of bodies) body.write(Buffer.alloc(200_000));
  await t.resolves(untilShed(rig, 'slow-client'));
});
