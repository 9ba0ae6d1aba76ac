import { once } from 'node:events';
import { createServer, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import t from 'tap';
import { Pool } from 'undici';
import { createClient } from '../../src/kube/client.ts';
import { Informer } from '../../src/kube/informer.ts';
import { recordingLog, until } from '../fixtures.ts';

const object = (name, resourceVersion) => ({ metadata: { name, resourceVersion } });
const event = (type, body) => `${JSON.stringify({ type, object: body })}\n`;
const list = (resourceVersion, names, more?) =>
  JSON.stringify({ metadata: { resourceVersion, continue: more }, items: names.map((name) => object(name, '1')) });

/** An informer of a server whose every answer the test writes itself. */
async function start(t, options = {}, inOutage?) {
  const asked: { query: Record<string, string>; response: ServerResponse }[] = [];
  const server = createServer((request, response) => {
    asked.push({ query: Object.fromEntries(new URL(request.url ?? '', 'http://server').searchParams), response });
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const dispatcher = new Pool(`http://127.0.0.1:${(server.address() as AddressInfo).port}`);
  const { log, lines } = recordingLog();
  const client = createClient(() => ({ dispatcher, headers: [] }), inOutage);
  const informer = new Informer({ client, log, path: '/things', project: () => true, onChange() {}, ...options });
  const stop = new AbortController();
  const running = informer.run(stop.signal);
  t.teardown(async () => {
    stop.abort();
    await running;
    await dispatcher.destroy();
    server.close().closeAllConnections();
  });

  const next = () => until(() => asked.shift());
  async function synced() {
    (await next()).response.end(list('10', ['a']));
    const { response } = await next();
    response.write(event('ADDED', object('b', '11')));
    await until(() => informer.items?.has('b'));
    return response;
  }
  return { informer, lines, next, synced, names: () => [...(informer.items?.keys() ?? [])] };
}

// Each waits out real delays between attempts.
t.jobs = 20;

t.test('nothing can be read until every page of a list has come', async (t) => {
  const { informer, next, names } = await start(t);
  (await next()).response.writeHead(500).end();
  (await next()).response.end('{"kind":"Status","metadata":{}}');
  (await next()).response.end(list('10', ['a'], 'more'));
  const second = await next();
  t.equal(second.query.continue, 'more');
  t.strictSame([informer.items, informer.current], [undefined, false]);
  second.response.end(list('10', ['b']));
  t.match((await next()).query, { watch: 'true', resourceVersion: '10' });
  t.same([names(), informer.current], [['a', 'b'], true]);
});

t.test('a list whose next page has expired starts again', async (t) => {
  const { next, names } = await start(t);
  (await next()).response.end(list('10', ['gone'], 'more'));
  (await next()).response.writeHead(410).end();
  const again = await next();
  t.equal(again.query.continue, undefined);
  again.response.end(list('20', ['a']));
  await next();
  t.same(names(), ['a']);
});

t.test('events are applied, and the next watch goes on from the last bookmark', async (t) => {
  const { informer, next, synced, names } = await start(t);
  const watch = await synced();
  const rest = event('DELETED', object('a', '12')) + event('BOOKMARK', object(undefined, '15'));
  watch.write(rest.slice(0, 20));
  watch.end(rest.slice(20));
  t.equal((await next()).query.resourceVersion, '15');
  t.same([names(), informer.current], [['b'], true]);
});

const RESUMING = {
  'a reset': (watch) => watch.socket.resetAndDestroy(),
  'a cut in mid-event': (watch) => watch.write('{"type":"DELE', () => watch.destroy()),
  'a 500 event': (watch) => watch.end(event('ERROR', { code: 500 })),
  'a silent stall': () => {},
};
for (const [name, fault] of Object.entries(RESUMING)) {
  t.test(`after ${name} it is out of date, until it has resumed where it was`, async (t) => {
    const { informer, lines, next, synced, names } = await start(
      t,
      name === 'a silent stall' ? { watchSeconds: 2 } : {},
    );
    fault(await synced());
    const resumed = await next();
    t.match(resumed.query, { watch: 'true', resourceVersion: '11' });
    t.same([names(), informer.current], [['a', 'b'], false]);
    resumed.response.write(event('ADDED', object('c', '12')));
    await until(() => informer.items?.has('c'));
    t.same([informer.current, lines], [true, []], 'one failure is not worth a warning');
  });
}

const RELISTING = {
  'a 410 event': event('ERROR', { code: 410 }),
  'a 504 event': event('ERROR', { code: 504 }),
  'text that is not JSON': '<html>\n',
  'JSON that is not an event': 'null\n',
  'an event with no object': '{"type":"ADDED"}\n',
};
for (const [name, text] of Object.entries(RELISTING)) {
  t.test(`after ${name} it lists again, and keeps the old items until then`, async (t) => {
    const { informer, next, synced, names } = await start(t);
    (await synced()).write(text);
    const again = await next();
    t.equal(again.query.watch, undefined);
    t.same([names(), informer.current], [['a', 'b'], false]);
    again.response.end(list('20', ['c']));
    t.equal((await next()).query.resourceVersion, '20');
    t.same(names(), ['c']);
  });
}

t.test('a lasting failure is logged once, and so is its end', async (t) => {
  const { lines, next } = await start(t);
  let { response } = await next();
  while (lines.length === 0) {
    response.writeHead(503).end('{"message":"busy"}');
    ({ response } = await next());
  }
  response.end(list('10', []));
  (await next()).response.end();
  await next();
  t.same(lines, ['cannot list and watch: GET /things: 503 busy', 'watching again']);
});

t.test('an event that cannot be handled is logged at once, and the watch goes on after it', async (t) => {
  function project({ metadata }) {
    if (metadata.name === 'bad') throw new Error('no good');
    return true;
  }
  const { lines, next, synced } = await start(t, { project });
  (await synced()).write(event('ADDED', object('bad', '12')));
  t.equal((await next()).query.resourceVersion, '12');
  t.same(lines, ['cannot handle a watch event: no good']);
});

t.test('a failure whose cause is in the log already is not logged', async (t) => {
  const { lines, next } = await start(t, {}, () => true);
  for (let count = 0; count < 3; count++) (await next()).response.writeHead(503).end();
  await next();
  t.same(lines, []);
});

t.test('an optional API that is off counts as empty, and is found when it comes', async (t) => {
  const { informer, next, synced } = await start(t, { optional: true });
  (await next()).response.writeHead(404).end();
  await until(() => informer.items);
  t.same([informer.items?.size, informer.available, informer.current], [0, false, true]);
  informer.relist();
  await synced();
  t.ok(informer.available);
});

t.test('relist() drops a watch that is hanging', async (t) => {
  const { informer, next, synced } = await start(t);
  const closed = once(await synced(), 'close');
  informer.relist();
  await closed;
  t.equal((await next()).query.watch, undefined);
  t.notOk(informer.current, 'it may have missed events');
});
