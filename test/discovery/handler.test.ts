import { gunzipSync } from 'node:zlib';
import t from 'tap';
import { parse } from 'yaml';
import { MergedDiscovery } from '../../src/discovery/handler.ts';
import { AGGREGATED, apiserver, apisIn, clientOf, JSON_TYPE, NEW, OLD, reply, server } from './fixtures.ts';
import { V2, V2BETA1, viewOf } from './fixtures.ts';

const a = server('a', 33, OLD);
const b = server('b', 34, NEW);
const view = viewOf([a, b]);
const aggregated = { accept: AGGREGATED };
const REQUESTS: [string, object][] = [
  ['/apis', aggregated],
  ['/api', aggregated],
  ['/api', {}],
  ['/apis', {}],
  ['/apis/apps', {}],
  ['/apis/resource.k8s.io', {}],
  ['/api/v1', {}],
  ['/apis/resource.k8s.io/v1', {}],
  ['/openapi/v3', {}],
];

t.test('every request is put to the apiserver once, and an unchanged document is not merged again', async (t) => {
  for (const [path, headers] of REQUESTS) {
    const discovery = new MergedDiscovery();
    const upstream = apiserver('a', OLD);
    const get = (more) => clientOf(viewOf([a, b]), a, upstream, discovery)(path, { ...headers, ...more });
    const [first] = await Promise.all([get(), get()]);
    const again = await get();
    const unchanged = await get({ 'if-none-match': `"other", W/${first.header('etag')}` });
    t.strictSame([again.status, again.body, again.header('audit-id')], [200, first.body, 'call-3'], path);
    t.strictSame([unchanged.status, unchanged.body.length, unchanged.header('audit-id')], [304, 0, 'call-4'], path);
    t.strictSame([upstream.calls.length, discovery.merges], [4, 1], path);
    t.equal(upstream.calls[2].status === 304, headers === aggregated, 'conditional where the apiserver has an ETag');
    t.equal(again.header('content-length'), undefined, "the apiserver's length is not passed on");
  }
});

t.test("the apiserver's refusals are relayed, whatever is cached", async (t) => {
  for (const [path, headers] of REQUESTS) {
    const discovery = new MergedDiscovery();
    const etag = (await clientOf(view, a, apiserver('a', OLD), discovery)(path, headers)).header('etag');
    for (const status of [401, 403, 406, 429, 500, 503]) {
      const refusal = reply(status, 'no');
      const answer = await clientOf(view, a, () => refusal, discovery)(path, { ...headers, 'if-none-match': etag });
      t.hasStrict(answer, refusal, `${path} ${status}`);
    }
  }
});

t.test("the client's conditions don't reach the apiserver, and its other headers do", async (t) => {
  const upstream = apiserver('a', OLD);
  const ownEtag = upstream('/apis', ['accept', AGGREGATED]).headers[3];
  const headers = { 'user-agent': 'x', 'if-none-match': ownEtag, range: 'bytes=0-1', 'accept-encoding': 'gzip' };
  const answer = await clientOf(view, a, upstream)('/apis', { ...headers, ...aggregated });
  t.equal(answer.status, 200, "a copy of the server's own view is out of date");
  t.strictSame(upstream.calls[1].headers, ['user-agent', 'x', 'accept', AGGREGATED]);
});

t.test('a change upstream or in the view is merged at once', async (t) => {
  const discovery = new MergedDiscovery();
  const get = (servers, apis, path, headers) =>
    clientOf(viewOf(servers), a, apiserver('a', apis), discovery)(path, headers);
  for (const headers of [aggregated, {}]) {
    const before = await get([a, b], OLD, '/apis', headers);
    const withCrd = { ...OLD, 'x.io/v1': ['widgets'] };
    const after = await get([a, b], withCrd, '/apis', { ...headers, 'if-none-match': before.header('etag') });
    t.match(after.body.toString(), 'x.io');
    const peer = server('b', 34, { ...NEW, 'batch/v1': ['jobs'] });
    t.match((await get([a, peer], withCrd, '/apis', headers)).body.toString(), 'batch');
  }
  const storageUrl = async (peer) =>
    (await get([a, peer], OLD, '/openapi/v3')).json.paths['apis/storage.k8s.io/v1'].serverRelativeURL;
  t.match(await storageUrl(b), /hash=b$/);
  t.match(await storageUrl({ ...b, catalog: server('restarted', 34, NEW).catalog }), /hash=restarted$/);
  t.match(await storageUrl(b), /hash=b$/);
  t.match(await storageUrl({ ...b, healthy: false }), /hash=a$/);
});

t.test('each thing that a merge takes from the view ends its reuse', async (t) => {
  const discovery = new MergedDiscovery();
  const upstream = apiserver('a', OLD, { listed: [...Object.keys(OLD), 'apps/v2'] });
  const changes = {
    incomplete: viewOf([a, b], { complete: false }),
    'a CRD in the group': viewOf([a, b], { sharedKeys: new Set(['apps/v2/widgets']) }),
    'a new catalog': viewOf([
      a,
      { ...b, catalog: { ...server('b', 34, { 'apps/v2': ['x'] }).catalog, openApi: b.catalog.openApi } },
    ]),
  };
  const preferred = async (current) =>
    (await clientOf(current, a, upstream, discovery)('/apis/apps')).json.preferredVersion.version;
  for (const [change, next] of Object.entries(changes)) {
    t.strictSame([await preferred(view), await preferred(next)], ['v1', 'v2'], change);
  }
});

t.test("clients that get different bytes upstream don't evict each other's merges", async (t) => {
  const discovery = new MergedDiscovery();
  const viaA = apiserver('a', OLD);
  const indenting = (...request) => reply(200, JSON.stringify(JSON.parse(viaA(...request).body), undefined, 2));
  for (let round = 0; round < 2; round++) {
    await clientOf(view, a, viaA, discovery)('/apis');
    await clientOf(view, a, indenting, discovery)('/apis?pretty=true');
    await clientOf(view, b, apiserver('b', NEW), discovery)('/apis');
  }
  t.equal(discovery.merges, 3);
});

t.test('the cache forgets the least recently used document when it is full', async (t) => {
  const discovery = new MergedDiscovery(10_000);
  const get = clientOf(view, a, apiserver('a', OLD), discovery);
  for (const path of ['/api', '/api/v1', '/api', '/apis/apps', '/api']) await get(path);
  t.equal(discovery.merges, 3);
  await get('/api/v1');
  t.equal(discovery.merges, 4);
});

t.test('a document that is over the budget alone is still cached', async (t) => {
  const discovery = new MergedDiscovery(100);
  const get = clientOf(view, a, apiserver('a', OLD), discovery);
  for (const path of ['/apis', '/apis']) await get(path);
  t.equal(discovery.merges, 1);
});

t.test('an encoding that is made later counts against the budget', async (t) => {
  const upstream = apiserver('a', OLD);
  const sizeOf = async (path) =>
    4096 + upstream(path, ['accept', JSON_TYPE]).body.length + (await clientOf(view, a, upstream)(path)).body.length;
  const discovery = new MergedDiscovery((await sizeOf('/api')) + (await sizeOf('/apis')));
  const get = clientOf(view, a, upstream, discovery);
  for (const path of ['/api', '/apis', '/api']) await get(path);
  t.equal(discovery.merges, 2);
  await get('/apis', { accept: 'application/yaml' });
  await get('/api');
  t.equal(discovery.merges, 3);
});

t.test('the apiserver picks the form, and the client the encoding', async (t) => {
  const protobuf = 'application/vnd.kubernetes.protobuf';
  const accept = `application/cbor,application/yaml${V2BETA1},${protobuf}${V2},${JSON_TYPE}`;
  const get = clientOf(view, a, apiserver('a', OLD));
  const current = await get('/apis', { accept });
  t.equal(current.header('content-type'), protobuf + V2);
  t.match(current.body.toString('latin1'), /^k8s.*apidiscovery\.k8s\.io\/v2.*resourceclaims/s);

  const beta = await clientOf(view, a, apiserver('a', OLD, { offersBeta: true }))('/apis', { accept });
  t.equal(beta.header('content-type'), `application/yaml${V2BETA1}`);
  t.equal(parse(beta.body.toString()).apiVersion, 'apidiscovery.k8s.io/v2beta1');
  t.ok('resource.k8s.io/v1' in apisIn(parse(beta.body.toString())));

  t.equal((await get('/apis/resource.k8s.io/v1', { accept })).header('content-type'), JSON_TYPE);
  t.equal((await get('/apis', { accept: JSON_TYPE + V2BETA1 })).status, 406);
  t.equal((await get('/openapi/v3', { accept: 'application/yaml' })).header('content-type'), JSON_TYPE);
});

t.test('an encoding that uvip cannot write is refused, never passed on unmerged', async (t) => {
  const cbor = { accept: 'application/cbor' };
  t.equal((await clientOf(view, a, () => reply(200, 'x', cbor.accept))('/apis', cbor)).status, 406);
  t.equal((await clientOf(view, a, () => reply(404, ''))('/apis/resource.k8s.io/v1', cbor)).status, 406);
});

t.test('JSON is indented and compressed when the apiserver would', async (t) => {
  const crds = Object.fromEntries(Array.from({ length: 700 }, (_, i) => [`g${i}.io/v1`, ['widgets']]));
  const get = clientOf(view, a, apiserver('a', { ...OLD, ...crds }));
  const indented = async (...request) => (await get(...request)).body.toString().startsWith('{\n');
  t.ok(await indented('/api?pretty=true'));
  t.ok(await indented('/api', { 'user-agent': 'curl/8' }));
  t.notOk(await indented('/api?pretty=false', { 'user-agent': 'curl/8' }));
  t.notOk(await indented('/api'));

  const packed = await get('/apis', { ...aggregated, 'accept-encoding': 'br, gzip' });
  t.equal(packed.header('content-encoding'), 'gzip');
  t.ok(gunzipSync(packed.body).equals((await get('/apis', aggregated)).body));
});

t.test('a garbled document is a 503, and is not remembered', async (t) => {
  const list = (items) => ({ kind: 'APIGroupDiscoveryList', items });
  const cases = [
    ...REQUESTS.flatMap((request) => ['', '{"kind":', 'null', '[]', '{}'].map((body) => [...request, body])),
    ['/apis', aggregated, list([null])],
    ['/apis', aggregated, list([{ metadata: { name: 7 } }])],
    ['/apis', aggregated, list([{ versions: [{ version: 'v1', resources: [{ resource: 'a', verbs: 'get' }] }] }])],
    ['/apis', {}, { kind: 'APIGroupList' }],
    ['/apis', {}, { kind: 'Status', groups: [] }],
    ['/api/v1', {}, { kind: 'APIResourceList', groupVersion: 'v1', resources: [{}] }],
    ['/openapi/v3', {}, { paths: { api: null } }],
  ];
  const discovery = new MergedDiscovery();
  const refusal = { status: 503, reason: 'garbled-discovery' };
  for (const [path, headers, body] of cases) {
    const get = clientOf(view, a, () => reply(200, body, headers.accept), discovery);
    await t.rejects(get(path, headers), refusal, JSON.stringify([path, body]));
  }
  await t.rejects(clientOf(view, a, () => reply(304, ''), discovery)('/apis'), refusal, 'a 304 to no condition');
  t.equal((await clientOf(view, a, apiserver('a', OLD), discovery)('/apis')).status, 200);
});
