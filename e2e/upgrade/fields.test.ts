// Fields that only the new release keeps, in objects that are written through the old node.
import t from 'tap';
import { withComponents } from '../../testing/control-plane/components.ts';
import { CONFIG_MAPS, NAMESPACE } from '../../testing/fixtures/faults.ts';
import { CONTAINER } from '../../testing/fixtures/version-skew.ts';
import { asVersion } from '../../testing/clients/answers.ts';
import { eventually, NEW, NEW_SERVER, OLD, OLD_SERVER, startCluster } from '../../testing/index.ts';
import { registerNode } from '../../testing/stand-ins/kubelets.ts';

const PODS = `${NAMESPACE}/pods`;
const POD_TEMPLATES = `${NAMESPACE}/podtemplates`;
/** 1.33 has never heard of this field. */
const UNKNOWN_FIELD = { containers: [CONTAINER], hostnameOverride: 'chosen-name' };
/** 1.33 and its clients know this one, but its feature gate is on only from 1.34. */
const GATED_FIELD = { containers: [CONTAINER], resources: { limits: { cpu: '1' } } };
const PYTHON = { headers: { 'user-agent': 'OpenAPI-Generator/33.1.0/python' } };
const MAY_BE_LOST = /^299 - "uvip: the newest apiserver is unavailable.*may be lost"$/;

const cluster = await startCluster(t, { servers: [OLD_SERVER, NEW_SERVER], audit: true });
const [old, upgraded] = cluster.nodes;
const api = upgraded.direct;

const hasField = (object) => JSON.stringify(object.spec ?? object.template).includes('"hostnameOverride"');
const post = (path, body, options = {}) => old.uvip.request(path, { method: 'POST', body, ...options });

function workload(name, podSpec, spec = {}) {
  const labels = { app: name };
  const template = { metadata: { labels }, spec: podSpec };
  return { metadata: { name, labels }, spec: { selector: { matchLabels: labels }, template, ...spec } };
}

/** Lets the old controller manager and scheduler work on one object of each kind, and says which still have the field. */
async function afterOldComponents(route: 'direct' | 'uvip') {
  const apps = `/apis/apps/v1/namespaces/${route}`;
  const pods = `/api/v1/namespaces/${route}/pods`;
  const observed = ({ status }) => status.observedGeneration > 0;
  const settled = (path, isDone) =>
    eventually(`${path} to be worked on`, async () => {
      const object = await api.get(path);
      return isDone(object) && object;
    });
  const keeps = async (collection, object, isDone) => {
    await api.create(collection, object);
    return hasField(await settled(`${collection}/${object.metadata.name}`, isDone));
  };
  const podOf = async (app) => (await settled(`${pods}?labelSelector=app=${app}`, ({ items }) => items[0])).items[0];

  await api.create('/api/v1/namespaces', { metadata: { name: route } });
  await registerNode(api, route);
  await api.create(`${apps}/deployments`, workload('gated', GATED_FIELD));
  // As a 1.34 controller manager would have left it for the Deployment of the same name.
  await api.create(`${apps}/replicasets`, workload('scaled', UNKNOWN_FIELD));
  const job = { metadata: { name: 'job' }, spec: { template: { spec: { ...UNKNOWN_FIELD, restartPolicy: 'Never' } } } };

  return withComponents(cluster, old[route], OLD, async () => ({
    written: {
      daemonSet: await keeps(`${apps}/daemonsets`, workload('daemon', UNKNOWN_FIELD), observed),
      deployment: await keeps(`${apps}/deployments`, workload('scaled', UNKNOWN_FIELD, { replicas: 2 }), observed),
      replicaSet: await keeps(`${apps}/replicasets`, workload('replica', UNKNOWN_FIELD), observed),
      statefulSet: await keeps(`${apps}/statefulsets`, workload('stateful', UNKNOWN_FIELD), observed),
      job: await keeps(`/apis/batch/v1/namespaces/${route}/jobs`, job, ({ status }) => status.startTime),
      boundPod: await keeps(pods, { metadata: { name: 'pod' }, spec: UNKNOWN_FIELD }, ({ spec }) => spec.nodeName),
      podWithGatedField: (await podOf('gated')).spec.resources !== undefined,
    },
    copied: {
      podFromTemplate: hasField(await podOf('replica')),
      scaledReplicaSet: hasField(await settled(`${apps}/replicasets/scaled`, ({ spec }) => spec.replicas === 2)),
    },
  }));
}

async function createdPodKeepsResources(route: 'direct' | 'uvip'): Promise<boolean> {
  const pod = { metadata: { generateName: 'python-' }, spec: GATED_FIELD };
  const { metadata } = await old[route].create(PODS, pod, PYTHON);
  return (await api.get(`${PODS}/${metadata.name}`)).spec.resources !== undefined;
}

/** Where a write of each kind that `auto` leaves alone is made, by the audit logs. */
async function serversOfBulk() {
  const metadata = { generateName: 'bulk-' };
  const regarding = { kind: 'Pod', namespace: 'default', name: 'pod' };
  const report = { reportingController: 'example.com/test', reportingInstance: 'test', action: 'Test', reason: 'Test' };
  const event = { metadata, regarding, type: 'Normal', eventTime: '2025-01-01T00:00:00.000000Z', ...report };
  const access = { spec: { nonResourceAttributes: { verb: 'get', path: '/' } } };
  const account = await api.create(`${NAMESPACE}/serviceaccounts`, { metadata });
  const writes = {
    lease: ['/apis/coordination.k8s.io/v1/namespaces/default/leases', { metadata }],
    coreEvent: [`${NAMESPACE}/events`, { metadata, involvedObject: regarding }],
    event: ['/apis/events.k8s.io/v1/namespaces/default/events', event],
    accessReview: ['/apis/authorization.k8s.io/v1/selfsubjectaccessreviews', access],
    tokenReview: ['/apis/authentication.k8s.io/v1/tokenreviews', { spec: { token: cluster.users.alice.token } }],
    token: [`${NAMESPACE}/serviceaccounts/${account.metadata.name}/token`, { spec: {} }],
  };
  const servers = {};
  for (const [name, [path, body]] of Object.entries(writes)) {
    const response = await post(path, body);
    servers[name] = response.status === 201 ? await cluster.servedBy(response) : response.text;
  }
  return servers;
}

const ALL_LOCAL = { lease: 'a', coreEvent: 'a', event: 'a', accessReview: 'a', tokenReview: 'a', token: 'a' };

t.test('without uvip, the old controller manager and scheduler erase the field from all that they write', async (t) => {
  const { written } = await afterOldComponents('direct');
  for (const [name, kept] of Object.entries(written)) t.notOk(kept, name);
});

t.test('through uvip they keep it, except where they send a whole pod spec of their own', async (t) => {
  const since = new Date().toISOString();
  const { written, copied } = await afterOldComponents('uvip');
  for (const [name, kept] of Object.entries(written)) t.ok(kept, name);
  t.same(copied, { podFromTemplate: false, scaledReplicaSet: false }, "they can't send what they don't know");

  const writesOn = ({ apiserver }) =>
    apiserver
      .auditEvents()
      .filter(({ userAgent }) => /^kube-(controller-manager|scheduler)\//.test(userAgent))
      .filter(({ verb, requestReceivedTimestamp }) => !/get|list|watch/.test(verb) && requestReceivedTimestamp > since)
      .map(({ objectRef }) => (objectRef.subresource === 'token' ? 'token' : objectRef.resource));
  const bulk = ['events', 'leases', 'token'];
  t.same(new Set(writesOn(old)), new Set(bulk), 'the old server makes only their bulk writes');
  t.notOk(
    writesOn(upgraded).some((resource) => bulk.includes(resource)),
    'and the new one none of those',
  );
});

t.test('a client with no version creates a pod with spec.resources', async (t) => {
  t.notOk(await createdPodKeepsResources('direct'), 'without uvip it gets a 201, and the field is gone');
  t.ok(await createdPodKeepsResources('uvip'), 'through uvip the field is kept');
});

t.test('a delete that has to wait stores the object again', async (t) => {
  const held = { finalizers: ['example.com/hold'] };
  const deletes = {
    'a finalizer': [held, {}, (via, name) => via.delete(`${PODS}/${name}`)],
    'a grace period': [{}, { nodeName: 'uvip' }, (via, name) => via.delete(`${PODS}/${name}`)],
    'a collection': [held, {}, (via, name) => via.delete(`${PODS}?fieldSelector=metadata.name=${name}`)],
    'an eviction': [held, {}, (via, name) => via.create(`${PODS}/${name}/eviction`, { metadata: { name } })],
  } as const;
  for (const [what, [metadata, spec, remove]] of Object.entries(deletes)) {
    for (const route of ['direct', 'uvip']) {
      const pod = { metadata: { generateName: 'deleted-', ...metadata }, spec: { ...UNKNOWN_FIELD, ...spec } };
      const { name } = (await api.create(PODS, pod)).metadata;
      await remove(old[route], name);
      const stored = await api.get(`${PODS}/${name}`);
      t.ok(stored.metadata.deletionTimestamp);
      t.equal(hasField(stored), route === 'uvip', `${what}, ${route}`);
    }
  }
});

t.test('Leases, Events, reviews and tokens stay local', async (t) => {
  t.same(await serversOfBulk(), ALL_LOCAL);
});

t.test('a full update keeps only what the client sends', async (t) => {
  const readAndUpdate = async (collection, content, options) => {
    const { metadata } = await api.create(collection, { metadata: { generateName: 'updated-' }, ...content });
    const path = `${collection}/${metadata.name}`;
    const body = await old.uvip.get(path, options);
    body.metadata.labels = { touched: 'yes' };
    const response = await old.uvip.request(path, { method: 'PUT', body, ...options });
    return { status: response.status, server: await cluster.servedBy(response), kept: hasField(await api.get(path)) };
  };
  const template = { template: { spec: UNKNOWN_FIELD } };
  t.same(
    await readAndUpdate(POD_TEMPLATES, template, PYTHON),
    { status: 200, server: 'b', kept: false },
    'a client with no version reads from the old server, and so never sees the field',
  );
  t.same(
    await readAndUpdate(POD_TEMPLATES, template, asVersion(NEW)),
    { status: 200, server: 'b', kept: true },
    'one that states its version does',
  );
  t.same(
    await readAndUpdate(PODS, { spec: UNKNOWN_FIELD }, PYTHON),
    { status: 422, server: 'b', kept: true },
    "where the field can't be changed, the update is refused",
  );
});

t.test('a write just after the only new apiserver is killed is made on the old one, with a warning', async (t) => {
  const write = async () => {
    const response = await post(CONFIG_MAPS, { metadata: { generateName: 'outage-' } });
    return { status: response.status, server: await cluster.servedBy(response), warning: response.headers.warning };
  };
  const retries = async () => (await old.sidecar.metrics()).sum('uvip_request_retries_total');
  const onOld = { status: 201, server: 'a', warning: MAY_BE_LOST };
  const onNew = { status: 201, server: 'b', warning: undefined };
  t.strictSame(await write(), onNew, 'before');

  // Now and then a probe gets there before the write. A retry shows that the write was first.
  let unnoticed = false;
  for (let round = 0; round < 3 && !unnoticed; round++) {
    const before = await retries();
    await upgraded.apiserver.stop('SIGKILL');
    t.match(await write(), onOld, 'at once');
    unnoticed = (await retries()) > before;

    await old.sidecar.sees('b', false);
    t.match(await write(), onOld, 'once uvip has noticed');
    await upgraded.apiserver.start();
    await cluster.converged();
    t.strictSame(await write(), onNew, 'once it is back');
  }
  t.ok(unnoticed, 'a write was sent to the dead server first');

  await Promise.all([upgraded.sidecar.stop('SIGKILL'), upgraded.apiserver.stop('SIGKILL')]);
  t.match(await write(), onOld, 'when its sidecar dies with it');
  await upgraded.apiserver.start();
  await upgraded.sidecar.start();
  await cluster.converged();
});

t.test('--update-routing=newest takes creates too, and Leases and Events', async (t) => {
  await old.sidecar.restart({ flags: ['--update-routing=newest'] });
  await cluster.converged();
  t.ok(await createdPodKeepsResources('uvip'));
  t.same(await serversOfBulk(), { ...ALL_LOCAL, lease: 'b', coreEvent: 'b', event: 'b' });
});

t.test("--update-routing=local goes by the client's version alone", async (t) => {
  await old.sidecar.restart({ flags: ['--update-routing=local'] });
  await cluster.converged();
  t.notOk(await createdPodKeepsResources('uvip'), 'a client with no version loses the field');
  const pod = await old.uvip.create(PODS, { metadata: { name: 'stated' }, spec: GATED_FIELD }, asVersion(NEW));
  t.ok(pod.spec.resources, 'a new client keeps it');
});
