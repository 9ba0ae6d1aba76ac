// Discovery and routing read these parts of a request before anyone is authenticated, and each may be 1 MiB long.
import { countWork } from '../../testing/count-work.ts';
import * as fc from 'fast-check';
import t from 'tap';
import { negotiate } from '../../src/discovery/encoding/negotiation.ts';
import { asksForOwnView, discoveryDocument } from '../../src/discovery/paths.ts';
import { isSkewed } from '../../src/discovery/skew.ts';
import { serversFor } from '../../src/discovery/sources.ts';
import { classify } from '../../src/kube/request-info.ts';
import { route } from '../../src/routing/route.ts';
import { clientVersion, parseVersion } from '../../src/routing/version.ts';
import { AGGREGATED, apiserver, clientOf, documentAt, NEW, OLD, server, viewOf } from './fixtures.ts';

const MIB = 2 ** 20;
const a = server('a', 33, OLD);
const view = viewOf([a, server('b', 34, NEW)]);
const apis = documentAt('/apis');
const get = classify('GET', '/');
const patch = classify('PATCH', '/apis/apps/v1/deployments/x');

function readPath(path: string) {
  const document = discoveryDocument({ ...get, path });
  return document && [isSkewed(document, view), serversFor(document, view)];
}

const HEADER_WORDS = [',', ';', '=', ' ', '*', '*/*', 'q=0.5', 'a', 'W/', '"', 'gzip', 'profile=nopeer', AGGREGATED];
const NAME_WORDS = ['/', 'a', '.', '-', '1', 'v', 'apis', 'apps', ' '];
const READERS = {
  Accept: [HEADER_WORDS, (text) => [asksForOwnView(text), negotiate(apis, ['accept', text])]],
  'lists in headers': [HEADER_WORDS, (text) => negotiate(apis, ['accept-encoding', text, 'if-none-match', text])],
  versions: [NAME_WORDS, (text) => [parseVersion(`1.34.3-${text}`), clientVersion(undefined, `kubectl${text}`)]],
  'discovery paths': [NAME_WORDS, (text) => ['/api/', '/apis/', '/openapi/v3/'].map((root) => readPath(root + text))],
  'resource names': [
    NAME_WORDS,
    (text) => route(view, { info: { ...patch, subresource: text } }, { updateRouting: 'auto', turn: 0 }),
  ],
};

for (const [name, [words, read]] of Object.entries(READERS)) {
  t.test(`${name}: the work is bounded, whatever the length`, async (t) => {
    const patterns = fc.array(fc.constantFrom(...words), { minLength: 1, maxLength: 5 }).map((parts) => parts.join(''));
    // A regular expression isn't counted. One that backtracked over a text this long would never end.
    const property = fc.property(patterns, (pattern) => countWork(() => read(''.padEnd(MIB, pattern))) < 20_000);
    await t.resolves(fc.assert(property, { seed: 1, numRuns: 16, examples: [[','], ['*,'], [';'], ['/']] }));
  });
}

t.test('the work grows no faster than the query, or the number of header lines', async (t) => {
  const growth = (read) => countWork(() => read(4000)) / countWork(() => read(1000));
  const pairs = fc.constantFrom('&', 'pretty=1&', 'hash=%41&', '%&', 'a+b=c;&');
  const names = fc.constantFrom('accept', 'accept-encoding', 'if-none-match', 'other');
  const property = fc.property(pairs, names, (pair, name) => {
    const lines = (count) => Array.from({ length: count }, () => [name, 'a,b']).flat();
    const readQuery = (count) => {
      const document = documentAt(`/openapi/v3/apis/apps/v1?${pair.repeat(count)}`);
      return [serversFor(document, view), negotiate(document, [])];
    };
    return growth(readQuery) <= 4 && growth((count) => negotiate(apis, lines(count))) <= 4;
  });
  await t.resolves(fc.assert(property, { seed: 1, numRuns: 8 }));
});

t.test('empty clauses hide nothing, and those after the 64th are not read', async (t) => {
  const typeFor = async (accept) =>
    (await clientOf(view, a, apiserver('a', OLD))('/apis', { accept })).header('content-type');
  t.equal(await typeFor(','.repeat(900_000) + AGGREGATED), AGGREGATED);
  t.equal(await typeFor('*/*,'.repeat(63) + AGGREGATED), AGGREGATED);
  t.equal(await typeFor('*/*,'.repeat(64) + AGGREGATED), 'application/json');
});
