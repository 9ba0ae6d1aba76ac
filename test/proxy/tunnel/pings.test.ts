import { Writable } from 'node:stream';
import { setImmediate } from 'node:timers/promises';
import * as fc from 'fast-check';
import t from 'tap';
import { protocolOf } from '../../../src/proxy/tunnel/frames.ts';
import { PingAnswerer } from '../../../src/proxy/tunnel/pings.ts';
import { SPDY_FRAMES, WEBSOCKET_FRAMES } from '../../../testing/fixtures/frames.ts';

let now = 0;
t.capture(performance, 'now', () => now);

const hex = (...parts) => Buffer.concat(parts).toString('hex');

/** A stream that keeps what it is given. One that `stalls` never finishes a write. */
function reader({ stalls = false } = {}) {
  const chunks = [];
  const stream = new Writable({ highWaterMark: stalls ? 1 : 2 ** 30, write: (_chunk, _as, done) => stalls || done() });
  const write = stream.write.bind(stream);
  stream.write = (chunk, done) => (chunks.push(chunk), write(chunk, done));
  return Object.assign(stream, { received: () => hex(...chunks) });
}

function start({ agreed }, clientOptions?) {
  const [client, server] = [reader(clientOptions), reader()];
  return { client, server, pings: new PingAnswerer(protocolOf(agreed), client, server) };
}

/** The bytes in chunks of these sizes, and then the rest. */
function chunksOf(bytes, sizes) {
  let at = 0;
  return [...sizes, Infinity].map((size) => bytes.subarray(at, (at += size))).filter(({ length }) => length > 0);
}

for (const frames of [SPDY_FRAMES, WEBSOCKET_FRAMES]) {
  const { agreed, input, output, ping, pong, answer } = frames;
  const line = output(Buffer.from('a line'));

  t.test(`only a quiet server is pinged, over ${agreed[1]}`, async (t) => {
    const { client, server, pings } = start(frames);
    pings.toServer(ping(0));
    pings.toClient(line);
    now += 3000;
    pings.toServer(ping(1));
    now += 2000;
    pings.toServer(ping(2));
    t.same([server.received(), client.received()], [hex(ping(0), ping(2)), hex(line, pong(1))]);

    client.end();
    pings.toServer(ping(3));
    t.equal(server.received(), hex(ping(0), ping(2)), 'and one that has finished is not');
  });

  t.test(`however the bytes are cut, only pings are taken out and only pongs put in, over ${agreed[1]}`, async (t) => {
    // The payloads are full of pings, and of each size that changes a frame's header.
    const payload = fc.constantFrom(0, 1, 12, 125, 126, 65_535, 65_536).map((size) => Buffer.alloc(size, ping(0)));
    const inputs = fc.array(fc.oneof(payload.map(input), fc.constant(answer)), { maxLength: 3 });
    const outputs = fc.array(payload.map(output), { minLength: 1, maxLength: 3 });
    const sizes = fc.array(fc.integer({ min: 1, max: 14 }), { maxLength: 40, size: 'max' });

    const property = fc.property(inputs, inputs, outputs, sizes, fc.nat(), (before, after, sent, sizes, moment) => {
      const { client, server, pings } = start(frames);
      const chunks = chunksOf(Buffer.concat(sent), sizes);
      const early = chunks.splice(0, 1 + (moment % chunks.length));
      for (const chunk of early) pings.toClient(chunk);
      for (const chunk of chunksOf(Buffer.concat([...before, ping(7), ...after]), sizes)) pings.toServer(chunk);
      for (const chunk of chunks) pings.toClient(chunk);

      const begun = sent.findIndex((_, i) => hex(...sent.slice(0, i + 1)).length >= hex(...early).length) + 1;
      const expected = hex(...sent.toSpliced(begun, 0, pong(7)));
      return server.received() === hex(...before, ...after) && client.received() === expected;
    });
    t.doesNotThrow(() => fc.assert(property, { seed: 1, numRuns: 300 }));
  });

  t.test(`pongs don't pile up for a client that isn't reading, over ${agreed[1]}`, async (t) => {
    const numbers = Array.from({ length: 100 }, (_, number) => number);
    const stalled = start(frames, { stalls: true });
    stalled.pings.toClient(line);
    now += 60_000;
    for (const number of numbers) stalled.pings.toServer(ping(number));
    t.equal(stalled.client.received(), hex(line, ...numbers.slice(0, 64).map(pong)));
    t.equal(stalled.server.received(), hex(...numbers.slice(64).map(ping)));

    const reading = start(frames);
    for (const number of numbers) {
      reading.pings.toClient(line);
      reading.pings.toServer(ping(number));
      await setImmediate();
    }
    t.equal(reading.server.received(), '', 'a client that reads has no such limit');
  });
}

t.test("an application's own protocol is left alone", async (t) => {
  t.equal(protocolOf(['upgrade', 'websocket']), undefined);
  t.equal(protocolOf(['upgrade', 'websocket', 'sec-websocket-protocol', 'graphql-ws']), undefined);
  t.equal(protocolOf(['upgrade', 'h2c', 'sec-websocket-protocol', 'v5.channel.k8s.io']), undefined);
});
