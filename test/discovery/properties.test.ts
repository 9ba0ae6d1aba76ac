import assert from 'node:assert/strict';
import * as fc from 'fast-check';
import t from 'tap';
import { serversFor } from '../../src/discovery/sources.ts';
import { Refusal } from '../../src/kube/status.ts';
import { AGGREGATED, apiserver, apisIn, clientOf, documentAt, groupOf, NEW, OLD, openApiUrl } from './fixtures.ts';
import { pathOf, reply, server, V2, versionsIn, viewOf } from './fixtures.ts';

const aggregated = { accept: AGGREGATED };
const check = (arbitrary, property) => fc.assert(fc.asyncProperty(arbitrary, property), { seed: 1, numRuns: 60 });

// Both in priority order. Two of the custom groups outrank built-in ones, as an APIService may.
const APIS = ['first.io', 'apps', 'batch', 'middle.io', 'policy', 'resource.k8s.io', 'last.io'].flatMap((group) =>
  ['v2', 'v1', 'v1beta1', 'v1alpha1'].map((version) => `${group}/${version}`),
);
const isCustom = (api) => ['first.io', 'middle.io', 'last.io'].includes(groupOf(api));
const BUILTIN = APIS.filter((api) => !isCustom(api));
const inOrder = (apis) => APIS.filter((api) => apis.includes(api));

const resources = fc.subarray([['a'], ['b', 'b/scale'], ['c'], ['d', 'd/status']], { minLength: 1 });
const someOf = (apis) =>
  fc.dictionary(
    fc.constantFrom(...apis),
    resources.map((lists) => lists.flat()),
    { size: 'medium' },
  );
const member = fc.record({
  minor: fc.integer({ min: 32, max: 34 }),
  healthy: fc.boolean(),
  union: someOf(BUILTIN),
  claimed: fc.subarray(BUILTIN),
});

/** Servers with any built-ins, whose legacy lists claim any others, over one set of custom APIs. */
const cluster = fc
  .tuple(fc.array(member, { minLength: 2, maxLength: 4 }), someOf(APIS.filter(isCustom)))
  .map(([members, custom]) => {
    const ordered = (apis) => Object.fromEntries(inOrder(Object.keys(apis)).map((api) => [api, apis[api]]));
    // Each has a core resource of its own, so that the catalogs never all agree.
    const core = (i) => ({ v1: [`core${i}`] });
    const servers = members.map(({ minor, healthy, union }, i) =>
      server(`s${i}`, minor, { ...core(i), ...ordered(union) }, { healthy: healthy || i === 0 }),
    );
    const view = viewOf(servers);
    const clients = members.map(({ union, claimed }, i) => {
      const listed = inOrder([...claimed, ...Object.keys(custom)]);
      const upstream = apiserver(`s${i}`, { ...core(i), ...ordered({ ...union, ...custom }) }, { listed });
      return clientOf({ ...view, local: servers[i] }, servers[i], upstream);
    });
    const all = [custom, ...members.map(({ union }) => union)];
    const union = (api) => [...new Set(all.flatMap((apis) => apis[api] ?? []))].sort();
    const served = Object.fromEntries(APIS.map((api) => [api, union(api)]).filter(([, names]) => names.length > 0));
    return { view, clients, served };
  });

t.test('through any server, every level shows exactly what someone serves', (t) =>
  t.resolves(
    check(cluster, async ({ clients, served }) => {
      for (const get of clients) {
        assert.deepEqual(apisIn((await get('/apis', aggregated)).json), served);
        assert.deepEqual(versionsIn((await get('/apis')).json.groups).sort(), Object.keys(served).sort());
        for (const group of new Set(APIS.map(groupOf))) {
          const answer = await get(`/apis/${group}`);
          const versions = Object.keys(served).filter((api) => groupOf(api) === group);
          assert.deepEqual(answer.status === 404 ? [] : versionsIn([answer.json]), versions);
          if (answer.status !== 404) assert.equal(answer.json.preferredVersion.groupVersion, versions[0]);
        }
        for (const api of APIS) {
          const answer = await get(pathOf(api));
          const names = answer.status === 404 ? undefined : answer.json.resources.map(({ name }) => name);
          assert.deepEqual(names, served[api]);
        }
      }
    }),
  ),
);

t.test('every sidecar gives the same bytes and ETag, with built-ins in priority order', (t) =>
  t.resolves(
    check(cluster, async ({ clients }) => {
      const answers = await Promise.all(clients.map((get) => get('/apis', aggregated)));
      assert.equal(new Set(answers.map((answer) => `${answer.header('etag')} ${answer.body}`)).size, 1);
      const apis = Object.keys(apisIn(answers[0].json));
      const ranked = apis.filter((api) => !isCustom(api) || groupOf(api) === 'last.io');
      assert.deepEqual(ranked, inOrder(ranked));
    }),
  ),
);

t.test('every URL in an OpenAPI index leads only to servers whose document has that hash', (t) =>
  t.resolves(
    check(cluster, async ({ view, clients, served }) => {
      for (const get of clients.filter((_, i) => view.servers[i].healthy)) {
        const { paths } = (await get('/openapi/v3')).json;
        for (const api of Object.keys(served).filter((each) => !isCustom(each))) {
          const url = paths[pathOf(api).slice(1)].serverRelativeURL;
          const healthy = serversFor(documentAt(url), view).filter((source) => source.healthy);
          const available = view.servers.some((each) => each.healthy && each.catalog.openApi.has(pathOf(api).slice(1)));
          assert.deepEqual(
            healthy.map(({ id }) => openApiUrl(id, api)),
            available ? [url] : [],
          );
        }
      }
    }),
  ),
);

t.test('any value anywhere in an upstream document gives an answer or a 503, never another error', (t) => {
  const servers = [server('a', 33, OLD), server('b', 34, NEW)];
  const places = (value) =>
    Object.entries(value).flatMap(([key, child]) => [
      [value, key],
      ...(child && typeof child === 'object' ? places(child) : []),
    ]);
  const damage = fc.record({
    request: fc.constantFrom(
      ['/apis', V2],
      ['/api', V2],
      ['/api', ''],
      ['/apis', ''],
      ['/apis/apps', ''],
      ['/api/v1', ''],
      ['/openapi/v3', ''],
    ),
    type: fc.constantFrom('application/json', 'application/yaml', 'application/vnd.kubernetes.protobuf'),
    place: fc.nat(),
    value: fc.oneof(fc.constantFrom(null, undefined, [], {}), fc.jsonValue({ maxDepth: 2 })),
  });
  const property = fc.asyncProperty(damage, async ({ request: [path, form], type, place, value }) => {
    const content = JSON.parse(apiserver('a', OLD)(path, ['accept', `application/json${form}`]).body);
    const [holder, key] = places(content)[place % places(content).length];
    holder[key] = value;
    const get = clientOf(viewOf(servers), servers[0], () => reply(200, content, `application/json${form}`));
    const outcome = await get(path, { accept: type + form }).catch((error) => error);
    assert.equal(outcome.status, outcome instanceof Refusal ? 503 : 200, outcome.stack);
  });
  return t.resolves(fc.assert(property, { seed: 1, numRuns: 1500 }));
});
