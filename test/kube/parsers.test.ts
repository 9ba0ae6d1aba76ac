import { Readable } from 'node:stream';
import * as fc from 'fast-check';
import t from 'tap';
import { parseGroups, resourceKeys } from '../../src/kube/api-discovery.ts';
import { createClient } from '../../src/kube/client.ts';
import { classify, isLongRunning, queryValues } from '../../src/kube/request-info.ts';
import { warningValue } from '../../src/kube/status.ts';
import { group } from '../fixtures.ts';

const SEEDED = { seed: 20260102, numRuns: 500 };
const holds = (t, property) => t.resolves(fc.assert(property, SEEDED));

function summary(method, target) {
  const { isResource, verb, group, version, namespace, resource, name, subresource } = classify(method, target);
  return isResource ? [verb, group, version, namespace, resource, name, subresource].join('|') : verb;
}

t.test('requests are classified as the apiserver does it', async (t) => {
  const cases = {
    'GET /api/v1': 'get',
    'POST /apis/apps/v1/': 'post',
    'GET /api/v1/pods': 'list||v1||pods||',
    'HEAD /api/v1/pods?watch': 'watch||v1||pods||',
    'GET /api/v1/pods?watch=FALSE&watch=1': 'list||v1||pods||',
    'GET /api/v1/pods?watch=1;a=b': 'list||v1||pods||',
    'GET /api/v1/namespaces/n/pods/p?watch=1': 'get||v1|n|pods|p|',
    'GET /api/v1/watch/namespaces/n/pods/p': 'watch||v1|n|pods|p|',
    'GET /api/v1/namespaces/n': 'get||v1|n|namespaces|n|',
    'PUT /api/v1/namespaces/n/finalize': 'update||v1|n|namespaces|n|finalize',
    'DELETE /apis/apps/v1/namespaces/n/deployments/': 'deletecollection|apps|v1|n|deployments||',
    'PATCH //apis/apps%2Fv1/deployments/d/%73cale/more': 'patch|apps|v1||deployments|d|scale',
    'GET /api/v1/proxy/nodes/n/logs': 'proxy||v1||nodes|n|',
    'OPTIONS /api/v1/pods': '||v1||pods||',
  };
  for (const [request, expected] of Object.entries(cases)) {
    const [method, target] = request.split(' ');
    t.equal(summary(method, target), expected, request);
  }
  const pod = '/api/v1/namespaces/n/pods/p';
  const lasts = (target) => isLongRunning(classify('GET', target));
  t.same([`${pod}/log`, `${pod}/exec`, '/debug/pprof/trace', pod, `${pod}/status`].map(lasts), [
    true,
    true,
    true,
    false,
    false,
  ]);
});

t.test('escapes and slashes at the ends change no classification', async (t) => {
  const word = fc.constantFrom('v1', 'apps', 'namespaces', 'watch', 'proxy', 'pods', 'status', 'finalize', '', '..');
  const path = fc
    .tuple(fc.constantFrom('api', 'apis'), fc.array(word, { maxLength: 8 }))
    .map((parts) => parts.flat().join('/'));
  const method = fc.constantFrom('GET', 'POST', 'PUT', 'PATCH', 'DELETE');
  const property = fc.property(method, path, fc.array(fc.nat(40)), fc.nat(2), (verb, plain, escaped, slashes) => {
    const spelled = plain.replace(/./g, (letter, at) =>
      escaped.includes(at) ? `%${letter.charCodeAt(0).toString(16)}` : letter,
    );
    return summary(verb, `/${'/'.repeat(slashes)}${spelled}${'/'.repeat(slashes)}`) === summary(verb, `/${plain}`);
  });
  await holds(t, property);
});

t.test('any target at all has a classification', async (t) => {
  const target = fc.tuple(
    fc.constantFrom('', '/api/v1/', '/apis/'),
    fc.string({ unit: fc.constantFrom(...'/%?&=;+2fFa\xff'.split('')) }),
  );
  await holds(
    t,
    fc.property(target, (parts) => !Object.values(classify('GET', parts.join(''))).includes(undefined)),
  );
});

t.test('a query gives back the values that were put in', async (t) => {
  const name = fc.constantFrom('watch', 'a b', 'a&b');
  const property = fc.property(fc.array(fc.tuple(name, fc.string())), name, (given, key) => {
    const query = new URLSearchParams(given);
    return JSON.stringify(queryValues(query.toString(), key)) === JSON.stringify(query.getAll(key));
  });
  await holds(t, property);
});

t.test('discovery with any one value replaced is refused, or safe to use', async (t) => {
  const valid = JSON.stringify([group('apps', 'v1', ['deployments'])]);
  const key = fc.constantFrom('', '0', 'metadata', 'name', 'versions', 'version', 'resources', 'resource', 'verbs');
  const property = fc.property(key, fc.jsonValue({ maxDepth: 2 }), (replaced, replacement) => {
    const items = JSON.parse(valid, (name, value) => (name === replaced ? replacement : value));
    let groups;
    try {
      groups = parseGroups(items);
    } catch (error) {
      return (error as Error).message === 'not a list of aggregated discovery groups';
    }
    return [...resourceKeys(groups)].every((text) => !/undefined|\[object/.test(text));
  });
  await holds(t, property);
});

t.test('lines come out whole, wherever the stream is cut', async (t) => {
  const line = fc.string({ unit: fc.constantFrom('a', 'é', '😀', '\r') });
  const property = fc.asyncProperty(
    fc.array(line, { maxLength: 4 }),
    fc.integer({ min: 1, max: 9 }),
    async (lines, size) => {
      const bytes = Buffer.from(`${lines.map((text) => `${text}\n`).join('')}unfinished`);
      const chunks = Array.from({ length: Math.ceil(bytes.length / size) }, (_, at) =>
        bytes.subarray(at * size, (at + 1) * size),
      );
      const dispatcher: any = { request: async () => ({ statusCode: 200, body: Readable.from(chunks) }) };
      const received = await Array.fromAsync(
        await createClient(() => ({ dispatcher, headers: [] })).lines({ path: '/' }),
      );
      return JSON.stringify(received) === JSON.stringify(lines);
    },
  );
  await holds(t, property);
});

t.test('any text stays inside the quotes of a warning', async (t) => {
  const text = fc.oneof(fc.string(), fc.string({ unit: 'binary' }));
  await holds(
    t,
    fc.property(text, (given) => /^299 - "(?:[ !#-[\]-~]|\\["\\])*"$/.test(warningValue(given))),
  );
});
