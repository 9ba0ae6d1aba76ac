// Discovery as CRDs and aggregated APIs come and go, on servers that each have one version of resource.k8s.io.
import { gunzipSync } from 'node:zlib';
import t from 'tap';
import { AGGREGATED, aggregatedResources, asVersion, outcome } from '../../testing/clients/answers.ts';
import { crdGone, eventually, NEW, OLD, startCluster } from '../../testing/index.ts';

const CRDS = '/apis/apiextensions.k8s.io/v1/customresourcedefinitions';
const API_SERVICES = '/apis/apiregistration.k8s.io/v1/apiservices';

const serving = (...settings) => [
  '--feature-gates=DynamicResourceAllocation=true',
  ...settings.map((setting) => `--runtime-config=resource.k8s.io/${setting}`),
];
const cluster = await startCluster(t, {
  servers: [
    { version: OLD, flags: serving('v1alpha3=true') },
    { version: NEW, flags: serving('v1beta1=true', ...(NEW === '1.34' ? ['v1=false'] : [])) },
  ],
});
const [a, b] = cluster.nodes;

const aggregated = (endpoint, headers = {}) =>
  endpoint.request('/apis', { headers: { accept: AGGREGATED, ...headers } });
const groupIn = ({ json }, name) => json.items.find(({ metadata }) => metadata.name === name);
const lists = async (endpoint, name, options?) => (await aggregatedResources(endpoint, options)).includes(name);

function crd(group, names = {}) {
  const version = { name: 'v1', served: true, storage: true, schema: { openAPIV3Schema: { type: 'object' } } };
  return {
    metadata: { name: `widgets.${group}` },
    spec: { group, scope: 'Cluster', names: { plural: 'widgets', kind: 'Widget', ...names }, versions: [version] },
  };
}

t.test('of v1alpha3 on one server and v1beta1 on the other, v1beta1 is preferred', async (t) => {
  const versionsAt = async (endpoint) =>
    groupIn(await aggregated(endpoint), 'resource.k8s.io').versions.map(({ version }) => version);
  t.same([await versionsAt(a.direct), await versionsAt(b.direct)], [['v1alpha3'], ['v1beta1']]);

  for (const { uvip } of [a, b]) {
    t.same(await versionsAt(uvip), ['v1beta1', 'v1alpha3']);
    t.equal((await uvip.get('/apis/resource.k8s.io')).preferredVersion.version, 'v1beta1');
    const { groups } = await uvip.get('/apis');
    t.equal(groups.find(({ name }) => name === 'resource.k8s.io').preferredVersion.version, 'v1beta1');
  }
});

t.test('a new CRD changes the ETag, and a large document is compressed', async (t) => {
  const { etag } = (await aggregated(a.uvip)).headers;
  // Enough to pass the size at which the apiserver starts to compress.
  const categories = Array.from({ length: 2500 }, (_, index) => `c${index}`.padEnd(60, 'x'));
  await a.direct.create(CRDS, crd('large.example.com', { categories }));
  await eventually('the apiserver to list it', () => lists(a.direct, 'large.example.com/v1/widgets'));
  // The first CRD makes each sidecar add one of its own. After those, the document holds still.
  const fences = async () => groupIn(await aggregated(a.direct), 'fence.uvip.io').versions[0].resources;
  await eventually("the sidecars' CRDs to be listed", async () => (await fences()).length === cluster.nodes.length);

  const plain = await aggregated(a.uvip, { 'if-none-match': etag });
  t.same([plain.status, plain.headers['content-encoding']], [200, undefined]);
  t.ok(groupIn(plain, 'large.example.com'), 'it is listed at once');
  t.equal(groupIn(plain, 'resource.k8s.io').versions.length, 2, 'and the document is still merged');

  const compressed = await aggregated(a.uvip, { 'accept-encoding': 'gzip' });
  t.equal(compressed.headers['content-encoding'], 'gzip');
  t.ok(gunzipSync(compressed.body).equals(plain.body));
  await a.direct.delete(`${CRDS}/widgets.large.example.com`);
});

t.test('an aggregated API that is down is Stale, as directly, and the rest is unaffected', async (t) => {
  const group = 'metrics.example.com';
  const service = { namespace: 'default', name: 'missing' };
  await a.direct.create(API_SERVICES, {
    metadata: { name: `v1.${group}` },
    spec: { group, version: 'v1', service, insecureSkipTLSVerify: true, groupPriorityMinimum: 100, versionPriority: 1 },
  });
  for (const node of [a, b]) {
    const own = await eventually('the group to be listed', async () => groupIn(await aggregated(node.direct), group));
    t.equal(own.versions[0].freshness, 'Stale');

    const merged = await aggregated(node.uvip);
    t.same(groupIn(merged, group).versions, own.versions);
    const stale = merged.json.items.filter(({ versions }) => versions.some(({ freshness }) => freshness === 'Stale'));
    t.same(
      stale.map(({ metadata }) => metadata.name),
      [group],
    );
    t.equal((await node.uvip.request(`/apis/${group}/v1/things`)).status, 503);
    t.equal((await node.uvip.request('/apis/resource.k8s.io/v1beta1/deviceclasses')).status, 200);
  }
  await a.direct.delete(`${API_SERVICES}/v1.${group}`);
});

t.test("a peer's stale discovery doesn't revive a deleted CRD", async (t) => {
  const widgets = 'gone.example.com/v1/widgets';
  await a.direct.create(CRDS, crd('gone.example.com'));
  for (const node of [a, b]) await eventually('the CRD to be listed', () => lists(node.direct, widgets));
  // A restart makes the sidecar read both servers now, while they list the CRD.
  await a.sidecar.restart();
  await cluster.converged();
  t.ok(await lists(a.uvip, widgets, asVersion(NEW)));

  b.sidecar.freeze();
  b.apiserver.freeze();
  await a.direct.delete(`${CRDS}/widgets.gone.example.com`);
  await crdGone(a.direct, `${CRDS}/widgets.gone.example.com`);
  await eventually('the CRD to go', async () => (await a.direct.request(`/apis/${widgets}`)).status === 404);
  await eventually('its group to go', async () => !(await a.direct.request('/apis')).text.includes('gone.example.com'));
  await eventually('it to leave aggregated discovery', async () => !(await lists(a.direct, widgets)));

  t.notOk(await lists(a.uvip, widgets), 'it is not listed');
  t.notMatch((await a.uvip.request('/apis')).text, 'gone.example.com');
  for (const path of [`/apis/${widgets}`, '/apis/gone.example.com/v1', '/apis/gone.example.com']) {
    t.equal(outcome(await a.uvip.request(path)), outcome(await a.direct.request(path)), `${path} is not forwarded`);
  }
});
