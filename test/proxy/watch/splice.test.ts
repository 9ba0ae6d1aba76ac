import * as fc from 'fast-check';
import t from 'tap';
import { JSON_EVENTS, watchEncoding } from '../../../src/proxy/watch/events/encodings.ts';
import { parseWatchQuery, resumedFrom, withBookmarks } from '../../../src/proxy/watch/query.ts';
import { Splice } from '../../../src/proxy/watch/events/splice.ts';
import { ENCODERS, EXPIRED, json, type Event } from './events.ts';

const START = 100;
const STARTS = {
  'resourceVersion=100': 'none',
  'resourceVersion=0': 'unmarked',
  'sendInitialEvents=true&resourceVersion=7': 'marked',
};

const content = fc.record({
  decoy: fc.option(fc.constantFrom('7', '999999'), { nil: undefined }),
  padding: fc.constantFrom(0, 0, 30, 300, 70_000),
});
const scenario = fc.record({
  type: fc.constantFrom(...Object.keys(ENCODERS)),
  start: fc.constantFrom(...Object.keys(STARTS)),
  bookmarks: fc.boolean(),
  /** Existing objects, in no order of version. */
  existing: fc.uniqueArray(fc.integer({ min: 1, max: START }), { maxLength: 4 }),
  changes: fc.array(fc.tuple(fc.constantFrom('ADDED', 'MODIFIED', 'DELETED', 'BOOKMARK'), content), { maxLength: 8 }),
  /** For each server that fails: the share of its response that arrives. */
  failures: fc.array(fc.double({ min: 0, max: 1, noNaN: true }), { maxLength: 5 }),
  chunkSizes: fc.array(fc.constantFrom(1, 2, 3, 7, 50, 400, 100_000), { minLength: 1, maxLength: 5 }),
});

function* chunksOf(bytes: Buffer, sizes: number[]) {
  // Tiny chunks throughout a large event would only be slow.
  for (let at = 0, turn = 0, size; at < bytes.length; at += size, turn++) {
    size = sizes[turn % sizes.length] + (turn > 600 ? 20_000 : 0);
    yield bytes.subarray(at, at + size);
  }
}

t.test(
  'however responses are cut, the client gets each event once, in order and whole, or a clean prefix',
  async (t) => {
    const tally = { resumed: 0, endedEarly: 0 };
    const property = fc.property(scenario, ({ type, start, bookmarks, existing, changes, failures, chunkSizes }) => {
      const initial: Event[] = STARTS[start] === 'none' ? [] : existing.map((version) => ({ type: 'ADDED', version }));
      const live: Event[] = changes.map(([type, rest], i) => ({ type, version: START + 1 + i, ...rest }));
      const first = [...initial, ...live];
      // A streaming list may have changes before the bookmark that ends it, though no other bookmark.
      const marker = live.find(({ type }) => type === 'BOOKMARK');
      if (STARTS[start] === 'marked' && marker) marker.endsInitial = true;
      const waitsForMarker = STARTS[start] === 'marked' && bookmarks;

      const splice = new Splice(
        parseWatchQuery(`${start}&allowWatchBookmarks=${bookmarks}`),
        watchEncoding(type)!,
        false,
      );
      const received: Buffer[] = [];
      let arrived: Event[] = [];
      let complete = true;
      for (const [turn, share] of [...failures, 1].entries()) {
        if (turn > 0 && splice.position === undefined) {
          complete = false;
          break;
        }
        // As a real server: a resumed watch has no initial events, and no marker.
        const events =
          turn === 0
            ? first
            : live
                .filter(({ version }) => version > Number(splice.position))
                .map((event) => ({ ...event, endsInitial: false }));
        const encoded = events.map(ENCODERS[type]);
        const whole = Buffer.concat(encoded);
        const sent = whole.subarray(0, Math.floor(whole.length * share));
        const segment = splice.newSegment(turn > 0);
        for (const chunk of chunksOf(sent, chunkSizes)) received.push(...splice.feed(segment, chunk));
        let end = 0;
        if (turn === 0) arrived = first.filter((_, i) => (end += encoded[i].length) <= sent.length);
        else tally.resumed++;
      }

      const wanted = (complete ? first : arrived).filter((event) => bookmarks || event.type !== 'BOOKMARK');
      // Only a client that waits for the marker can tell whether a bookmark has it.
      const same = (bytes: Buffer, event: Event) =>
        bytes.equals(ENCODERS[type](event)) ||
        (!waitsForMarker && bytes.equals(ENCODERS[type]({ ...event, endsInitial: false })));
      if (received.length !== wanted.length || !received.every((bytes, i) => same(bytes, wanted[i]))) return false;
      if (complete) return true;
      tally.endedEarly++;
      // It may give up only while the initial events could still be coming.
      return (
        STARTS[start] !== 'none' &&
        !arrived.some((event) => (waitsForMarker ? event.endsInitial : event.type !== 'ADDED'))
      );
    });
    await t.resolves(fc.assert(property, { seed: 1, numRuns: 1500 }));
    t.ok(tally.resumed > 500 && tally.endedEarly > 100, JSON.stringify(tally));
  },
);

const spliceFor = (query: string, isTable = false) => new Splice(parseWatchQuery(query), JSON_EVENTS, isTable);

t.test('an ERROR is kept back if it comes first, and otherwise passed on with no way to resume', async (t) => {
  const splice = spliceFor('resourceVersion=5');
  const refused = splice.newSegment(true);
  t.same([splice.feed(refused, EXPIRED), refused.rejection, splice.position], [[], EXPIRED, '5']);
  t.same(splice.feed(splice.newSegment(true), Buffer.concat([json('ADDED', 6), EXPIRED])), [json('ADDED', 6), EXPIRED]);
  t.equal(splice.position, undefined);
});

t.test('a server that starts over is believed only on the request that the client made', async (t) => {
  const resumed = spliceFor('resourceVersion=5');
  t.throws(() => resumed.feed(resumed.newSegment(true), json('ADDED', 5)), /did not go on/);
  t.same(resumed.feed(resumed.newSegment(true), json('BOOKMARK', 5)), [], 'a bookmark may repeat the version');
  const own = spliceFor('resourceVersion=5');
  t.same([own.feed(own.newSegment(false), json('ADDED', 3)), own.position], [[json('ADDED', 3)], undefined]);
});

t.test("another server's JSON is passed on, and resumed only if its versions can be read", async (t) => {
  for (const [line, passed, position] of [
    ['{"object":{"metadata":{"resourceVersion":"6"}},"type":"MODIFIED"}\n', 1, '6'],
    ['{"object":{"metadata":{"resourceVersion":"6"}},"type":"BOOKMARK"}\n', 0, '6'],
    ['{"type":"MODIFIED","object":{"metadata":{"resourceVersion":"six"}}}\n', 1, undefined],
    ['{"type":"MODIFIED","object":{"apiVersion":"v1","observedVersion":"6","resourceVersions":"6"}}\n', 1, undefined],
    ['{"type":"MODIFIED","object":{"metadata":{"name":"VVersion","resourceVersion":"6"}}}\n', 1, '6'],
    ['{"kind":"Bookmark","type":"MODIFIED","object":{"metadata":{"resourceVersion":"6"}}}\n', 1, '6'],
    ['not JSON\n', 1, undefined],
  ] as const) {
    const splice = spliceFor('resourceVersion=5');
    t.same(
      [splice.feed(splice.newSegment(false), Buffer.from(line)).length, splice.position],
      [passed, position],
      line,
    );
  }
});

t.test('an event that never ends is refused at its limit', async (t) => {
  const splice = spliceFor('');
  const [segment, chunk] = [splice.newSegment(false), Buffer.alloc(2 ** 20)];
  for (let i = 0; i < 64; i++) splice.feed(segment, chunk);
  t.throws(() => splice.feed(segment, chunk), /over 67108864 bytes/);
});

t.test("a Table's columns reach the client first, and again only if they change", async (t) => {
  const table = (type, version, columns) =>
    `{"type":"${type}","object":{"kind":"Table","apiVersion":"meta.k8s.io/v1","metadata":{"resourceVersion":"${version}"},` +
    `"columnDefinitions":${columns},"rows":[{"cells":[9007199254740993]}]}}\n`;
  const splice = spliceFor('resourceVersion=1', true);
  const respond = (...events) => splice.feed(splice.newSegment(true), Buffer.from(events.join(''))).join('');
  const [name, age] = ['[{"name":"Name"}]', '[{"name":"Age"}]'];
  t.equal(
    respond(table('BOOKMARK', 2, name), table('ADDED', 3, null), table('ADDED', 4, null)),
    table('ADDED', 3, name) + table('ADDED', 4, null),
  );
  t.equal(respond(table('ADDED', 5, name)), table('ADDED', 5, null));
  t.equal(respond(table('ADDED', 6, age)), table('ADDED', 6, age));
});

t.test('queries are read as the apiserver reads them', async (t) => {
  for (const [query, expected] of Object.entries({
    '': { resourceVersion: undefined, initialEvents: 'unmarked', bookmarks: false, timeoutSeconds: undefined },
    'resourceVersion=5&resourceVersion=0&timeoutSeconds=9': {
      resourceVersion: '5',
      initialEvents: 'none',
      timeoutSeconds: 9,
    },
    'resourceVersion=00&allowWatchBookmarks&timeoutSeconds=0': {
      initialEvents: 'unmarked',
      bookmarks: true,
      timeoutSeconds: undefined,
    },
    'sendInitialEvents=false&allowWatchBookmarks=FALSE': {
      resourceVersion: undefined,
      initialEvents: 'none',
      bookmarks: false,
    },
    'resourceVersion=5%26x': { resourceVersion: undefined, initialEvents: 'none' },
  })) {
    t.hasStrict(parseWatchQuery(query), expected, query);
  }
  t.equal(withBookmarks('/watch/pods'), '/watch/pods?allowWatchBookmarks=true');
  t.equal(
    resumedFrom(
      '/pods?labelSelector=a+in+(b)%2Cc&resource%56ersion=0&sendInitialEvents=1&resourceVersionMatch=x&timeoutSeconds=9&y=%zz',
      '7',
      3,
    ),
    '/pods?labelSelector=a+in+(b)%2Cc&y=%zz&resourceVersion=7&timeoutSeconds=3',
  );
});
