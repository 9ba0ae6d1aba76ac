import t from 'tap';
import { MergedDiscovery } from '../../src/discovery/handler.ts';
import { compareApiVersions, mergeGroupOrders } from '../../src/discovery/merge/order.ts';
import { AGGREGATED, apiserver, apisIn, clientOf, documentAt, NEW, OLD, reply, server } from './fixtures.ts';
import { versionsIn, viewOf } from './fixtures.ts';
import captured from './captured.json' with { type: 'json' };

const a = server('a', 33, OLD, { mark: 'a' });
const b = server('b', 34, NEW, { mark: 'b', healthy: false });
const view = viewOf([a, b]);
const aggregated = { accept: AGGREGATED };

t.test("an unhealthy peer's APIs are in every level, in priority order and before CRDs", async (t) => {
  const get = clientOf(view, a, apiserver('a', { ...OLD, 'x.io/v1': ['widgets'] }));
  const expected = [
    'apps/v1',
    'storage.k8s.io/v1',
    'coordination.k8s.io/v1',
    'coordination.k8s.io/v1beta1',
    'coordination.k8s.io/v1alpha1',
    'resource.k8s.io/v1',
    'x.io/v1',
  ];
  t.strictSame(Object.keys(apisIn((await get('/apis', aggregated)).json)), expected);
  t.strictSame(versionsIn((await get('/apis')).json.groups), expected);
  t.strictSame(apisIn((await get('/api', aggregated)).json), { v1: ['pods', 'pods/resize'] });
  const v1 = { groupVersion: 'resource.k8s.io/v1', version: 'v1' };
  t.strictSame((await get('/apis/resource.k8s.io')).json, {
    kind: 'APIGroup',
    apiVersion: 'v1',
    name: 'resource.k8s.io',
    versions: [v1],
    preferredVersion: v1,
  });
  t.match(await get('/apis/resource.k8s.io/v1'), { status: 200 });
});

t.test('beta is preferred to alpha when each server has one', async (t) => {
  const alpha = { 'resource.k8s.io/v1alpha1': ['things'] };
  const servers = [server('a', 34, alpha), server('b', 33, { 'resource.k8s.io/v1beta1': ['things'] })];
  const get = clientOf(viewOf(servers), servers[0], apiserver('a', alpha));
  t.equal((await get('/apis/resource.k8s.io')).json.preferredVersion.version, 'v1beta1');
  const order = ['v10', 'v2', 'v1', 'v11beta2', 'v10beta3', 'v3beta2', 'v3beta1', 'v12alpha1', 'foo1', 'foo10'];
  t.strictSame(order.toReversed().sort(compareApiVersions), order);
});

t.test("the chosen server's definitions win", async (t) => {
  const get = clientOf(view, a, apiserver('a', OLD, { mark: 'live' }));
  const storage = (await get('/apis', aggregated)).json.items[1].versions[0].resources;
  t.strictSame(
    storage.map(({ categories }) => categories[0]),
    ['live', 'live', 'b'],
  );
  const legacy = (await get('/apis/storage.k8s.io/v1')).json.resources;
  t.strictSame(
    legacy.map(({ storageVersionHash }) => storageVersionHash),
    ['a', 'a', undefined],
  );
});

t.test("a resource list made from a catalog is a real server's, less the storage version hashes", async (t) => {
  const core = JSON.parse(captured[0].json).items;
  const peer = { ...b, catalog: { ...b.catalog, groups: core } };
  const { resources } = (await clientOf(viewOf([a, peer]), a, () => reply(404, ''))('/api/v1')).json;
  const named = (name) => resources.find((resource) => resource.name === name);
  t.strictSame(named('pods/eviction'), {
    name: 'pods/eviction',
    singularName: '',
    namespaced: true,
    group: 'policy',
    version: 'v1',
    kind: 'Eviction',
    verbs: ['create'],
  });
  t.strictSame(named('componentstatuses'), {
    name: 'componentstatuses',
    singularName: 'componentstatus',
    namespaced: false,
    kind: 'ComponentStatus',
    verbs: ['get', 'list'],
    shortNames: ['cs'],
  });
});

t.test('a resource that is listed only to hold its subresources is not in the legacy list', async (t) => {
  const peer = server('b', 34, NEW);
  peer.catalog.groups.at(-1).versions[0].resources[0].responseKind = { group: '', version: '', kind: '' };
  const { resources } = (await clientOf(viewOf([a, peer]), a, apiserver('a', OLD))('/apis/resource.k8s.io/v1')).json;
  t.strictSame(
    resources.map(({ name }) => name),
    ['resourceclaims/status'],
  );
});

t.test('CRDs and aggregated APIs come only from the live answer, Stale as it is', async (t) => {
  const sharedKeys = new Set(['deleted.io/v1/widgets']);
  const get = clientOf(viewOf([a, b], { sharedKeys }), a, apiserver('a', { ...OLD, 'metrics.k8s.io/v1beta1': [] }));
  const { items } = (await get('/apis', aggregated)).json;
  t.strictSame(items.at(-1), {
    metadata: { name: 'metrics.k8s.io' },
    versions: [{ version: 'v1beta1', freshness: 'Stale' }],
  });
  t.equal((await get('/apis')).json.groups.at(-1).name, 'metrics.k8s.io');
  t.equal((await get('/apis/deleted.io/v1')).status, 404);
});

t.test('versions that nobody serves are dropped, once that is certain', async (t) => {
  const leftovers = { 'apps/v2': [], 'storagemigration.k8s.io/v1alpha1': [] };
  const upstream = apiserver('a', { ...OLD, ...leftovers, 'resource.k8s.io/v1': [] });
  const shown = async (get) => {
    const lists = [
      Object.keys(apisIn((await get('/apis', aggregated)).json)),
      versionsIn((await get('/apis')).json.groups),
    ];
    return lists.map((list) => list.filter((api) => api in leftovers));
  };
  const get = clientOf(view, a, upstream);
  t.strictSame(await shown(get), [[], []]);
  t.strictSame(versionsIn([(await get('/apis/apps')).json]), ['apps/v1']);
  t.match((await get('/apis/storagemigration.k8s.io')).json, { kind: 'Status', code: 404 });
  t.match((await get('/apis', aggregated)).json.items.at(-1).versions, [{ version: 'v1', freshness: 'Current' }]);

  const all = Object.keys(leftovers);
  t.strictSame(await shown(clientOf(viewOf([a, b], { complete: false }), a, upstream)), [all, all]);
});

t.test('so is a group of a later release, which only its APIService shows to be built in', async (t) => {
  const upstream = apiserver('a', { ...OLD, 'lifecycle.k8s.io/v1alpha1': [], 'metrics.k8s.io/v1beta1': [] });
  const get = clientOf(viewOf([a, b], { registeredGroups: new Set(['lifecycle.k8s.io']) }), a, upstream);
  const lists = [
    Object.keys(apisIn((await get('/apis', aggregated)).json)),
    versionsIn((await get('/apis')).json.groups),
  ];
  for (const list of lists)
    t.strictSame(
      list.filter((api) => /lifecycle|metrics/.test(api)),
      ['metrics.k8s.io/v1beta1'],
    );
  t.equal((await get('/apis/lifecycle.k8s.io')).status, 404);
});

t.test('a CRD inside a built-in group is no leftover', async (t) => {
  const upstream = apiserver('a', { ...OLD, 'storage.k8s.io/v1alpha9': ['widgets'] });
  t.ok('storage.k8s.io/v1alpha9' in apisIn((await clientOf(view, a, upstream)('/apis', aggregated)).json));
  const known = viewOf([a, b], { sharedKeys: new Set(['storage.k8s.io/v1alpha9/widgets']) });
  const group = (await clientOf(known, a, upstream)('/apis/storage.k8s.io')).json;
  t.strictSame(versionsIn([group]), ['storage.k8s.io/v1', 'storage.k8s.io/v1alpha9']);
});

t.test('a chosen server without a catalog loses nothing, and gains what the others have', async (t) => {
  const unread = { ...a, catalog: undefined };
  const get = clientOf(viewOf([unread, b]), unread, apiserver('a', OLD));
  const all = new Set(Object.keys({ ...OLD, ...NEW }).filter((api) => api !== 'v1'));
  t.strictSame(new Set(versionsIn((await get('/apis')).json.groups)), all);
  t.strictSame(new Set(Object.keys(apisIn((await get('/apis', aggregated)).json))), all);
  t.equal((await get('/apis/resource.k8s.io/v1')).status, 200);
});

t.test('unknown fields survive at every depth, and releases give the same bytes', async (t) => {
  const live = (metadata) => {
    const resources = [{ resource: 'pods', future: 4, subresources: [{ subresource: 'log', future: 5 }] }];
    const items = [{ metadata, future: 2, versions: [{ version: 'v1', future: 3, resources }] }];
    return () => reply(200, { kind: 'APIGroupDiscoveryList', future: 1, items }, AGGREGATED);
  };
  const { body } = await clientOf(view, a, live({ creationTimestamp: null }))('/api', aggregated);
  t.strictSame(body.toString().match(/(?<="future":)\d/g), ['1', '2', '3', '4', '5']);
  t.equal((await clientOf(view, a, live({}))('/api', aggregated)).body.toString(), body.toString());
});

t.test('only documents that can differ are merged', async (t) => {
  const discovery = new MergedDiscovery();
  const merged = (servers, paths) => paths.filter((path) => discovery.needsMerge(documentAt(path), viewOf(servers)));
  const skewed = ['/api', '/apis', '/api/v1', '/apis/apps', '/apis/resource.k8s.io/v1', '/openapi/v3'];
  const all = [...skewed, '/apis/apps/v1', '/apis/x.io', '/apis/x.io/v1', '/openapi/v3/api/v1'];
  t.strictSame(merged([a, b], all), skewed);
  t.strictSame(merged([a, { ...a, id: 'c' }], all), []);
  t.strictSame(merged([a, { ...b, catalog: undefined, hasSidecar: false }], all), []);
  t.strictSame(merged([{ ...a, catalog: undefined }], all), []);
});

t.test('group orders that leave a choice, or contradict each other, still give one order', async (t) => {
  const [apps, batch, policy] = ['apps', 'batch', 'policy'];
  t.strictSame(mergeGroupOrders([[apps, policy], ['future.k8s.io'], [apps, batch]]), [
    apps,
    batch,
    policy,
    'future.k8s.io',
  ]);
  t.strictSame(
    mergeGroupOrders([
      [policy, apps],
      [apps, policy],
    ]),
    [policy, apps],
  );
});
