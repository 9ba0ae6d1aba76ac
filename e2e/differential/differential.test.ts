// Generated requests go to one apiserver directly and through its sidecar, and must fare alike.
import t from 'tap';
import { classify } from '../../src/kube/request-info.ts';
import { bugsLogged, CONFIG_MAPS, CRDS, NAMESPACE, widgets } from '../../testing/fixtures/faults.ts';
import { eventually, NEW_SERVER, startCluster } from '../../testing/index.ts';
import { generateRequests } from './requests.ts';

const cluster = await startCluster(t, {
  servers: [NEW_SERVER],
  audit: true,
  sidecar: { flags: ['--crd-write-timeout=2s'] },
});
const [a] = cluster.nodes;
const custom = widgets('example.com', ['v1', 'v2']);
await a.uvip.create(CRDS, custom.crd);
const widget = await a.uvip.create(custom.path, custom.object('one'));
const configMap = await a.uvip.create(CONFIG_MAPS, { metadata: { name: 'one' } });

const METHODS = ['GET', 'GET', 'HEAD', 'POST', 'PUT', 'PATCH', 'DELETE', 'OPTIONS'];
const PATHS = [
  ['/api', '/api/v1', '/apis/apps', '/apis/apps/v1', '/apis/example.com/v1', '/version', '/livez/ping'],
  [NAMESPACE, `${NAMESPACE}/status`, `${NAMESPACE}/finalize`, `${NAMESPACE}/pods/none/log`, '/api/v1/nodes'],
  [CONFIG_MAPS, `${CONFIG_MAPS}/one`, custom.path, `${custom.path}/one`, `${custom.path}/one/status`],
].flat();
const QUERIES = ['', '', '&watch=1', '&watch', '&watch=False', '&w%61tch=%30', '&watch=1;x', '&watch=0&watch=1'];

function optionsFor({ method, base }) {
  if (!['POST', 'PUT', 'PATCH'].includes(method)) return { method };
  if (method === 'PATCH') return { method, body: {}, headers: { 'content-type': 'application/merge-patch+json' } };
  const object = base.includes('widgets') ? widget : configMap;
  return { method, body: method === 'PUT' ? object : { ...object, metadata: { name: 'two' } } };
}

/** What must be equal. Whole bodies can't be: they hold times, ids and the latest resourceVersion. */
async function fate(endpoint, target, options) {
  const { status, headers, stream, close } = await endpoint.open(target, options);
  const isWatch = status === 200 && classify(options.method, target).verb === 'watch';
  const text = isWatch ? '' : Buffer.concat(await stream.toArray()).toString();
  if (isWatch) close();
  const gist = status >= 300 ? text : /"kind": ?"(\w+)"/.exec(text)?.[1];
  // Go's HTTP server refuses this before Kubernetes sees it, and uvip does so in its own words.
  if (/%zz/i.test(target)) return { status };
  return {
    auditId: headers['audit-id'],
    isWatch,
    status,
    type: headers['content-type'],
    location: headers.location,
    gist,
  };
}

async function inBatches(items, act) {
  const results: any[] = [];
  for (let at = 0; at < items.length; at += 16) results.push(...(await Promise.all(items.slice(at, at + 16).map(act))));
  return results;
}

const audited = new Map<string, { method: string; target: string }>();

t.test('answers are the same through uvip as directly', async (t) => {
  const bases = METHODS.flatMap((method) => PATHS.map((path) => `${method} ${path}`));
  const requests = await generateRequests(bases, 900);
  const statuses = new Set<number>();
  const differences = await inBatches([...requests.entries()], async ([index, request]) => {
    // Nothing is changed, so the order doesn't matter.
    const target = `${request.path}?dryRun=All${QUERIES[index % QUERIES.length]}`;
    const options = optionsFor(request);
    const { auditId, ...direct } = await fate(a.direct, target, options);
    const { auditId: _, ...through } = await fate(a.uvip, target, options);
    if (auditId) audited.set(auditId, { method: request.method, target });
    statuses.add(direct.status);
    return JSON.stringify(direct) === JSON.stringify(through)
      ? []
      : [{ request: `${request.method} ${target}`, direct, through }];
  });
  t.same(differences.flat().slice(0, 10), []);
  t.same(
    [200, 201, 400, 404, 405].filter((status) => !statuses.has(status)),
    [],
    'the requests are varied',
  );
  t.comment(`${requests.length} requests`);
});

t.test("uvip classifies each request as the apiserver's audit log does", async (t) => {
  await cluster.servedBy(await a.direct.request(NAMESPACE));
  const events = a.apiserver.auditEvents().filter(({ auditID }) => audited.has(auditID));
  const differences = events.flatMap(({ auditID, verb, objectRef: ref }) => {
    const { method, target } = audited.get(auditID) as any;
    const info = classify(method, target);
    // For a create, the log has the name from the body.
    const nameOf = (name = '') => (verb === 'create' && info.name === '' ? '' : name);
    const ours = info.isResource
      ? [info.group, info.version, info.namespace, info.resource, info.name, info.subresource]
      : [];
    const theirs = ref
      ? [ref.apiGroup, ref.apiVersion, ref.namespace, ref.resource, nameOf(ref.name), ref.subresource]
      : [];
    const [left, right] = [[info.verb, ...ours].join('|'), [verb, ...theirs].join('|')];
    return left === right ? [] : [{ request: `${method} ${target}`, uvip: left, apiserver: right }];
  });
  t.same(differences.slice(0, 10), []);
  // The log leaves out the few that the apiserver can't classify at all.
  t.ok(new Set(events.map(({ auditID }) => auditID)).size > audited.size * 0.95);
});

t.test("no spelling of a write's path gets around a closed gate", async (t) => {
  const one = `${custom.path}/one`;
  const bases = [
    `POST ${custom.path}`,
    `DELETE ${custom.path}`,
    `PUT ${one}`,
    `PATCH ${one}`,
    `PATCH ${one}/status`,
    `DELETE ${one}`,
  ];
  const send = (endpoint, request) => fate(endpoint, `${request.path}?dryRun=All`, optionsFor(request));
  const requests = await generateRequests(bases, 700);
  const fates = await inBatches(requests, (request) => send(a.direct, request));
  const writes = requests.filter((_, index) => fates[index].status < 300 && !fates[index].isWatch);
  t.ok(writes.length > 50, `the apiserver takes ${writes.length} of ${requests.length} spellings for writes`);

  // Without the right to patch its fence, the sidecar can't open a gate that a new storage version has closed.
  const role = '/apis/rbac.authorization.k8s.io/v1/clusterroles/uvip';
  const { rules } = await a.direct.get(role);
  const readOnly = rules.map((rule) => ({ ...rule, verbs: rule.verbs.filter((verb) => verb !== 'patch') }));
  await a.direct.patch(role, { rules: readOnly });
  const mayPatch = { as: cluster.users.uvip, ...optionsFor({ method: 'PATCH', base: '' }) };
  await eventually(
    'the right to be gone',
    async () => (await a.direct.request(`${custom.crdPath}?dryRun=All`, mayPatch)).status === 403,
  );
  await a.direct.patch(custom.crdPath, custom.storing('v2'));
  await eventually('the gate to close', async () => (await a.sidecar.metrics()).sum('uvip_crd_gates_closed') === 1);

  t.comment(`${writes.length} spellings of writes`);
  const held = await Promise.all(writes.map((request) => send(a.uvip, request)));
  t.same(
    writes.filter((_, index) => held[index].status !== 503),
    [],
  );
  t.equal((await a.uvip.request(one)).status, 200, 'while reads pass');
  t.same(bugsLogged(cluster.nodes), []);
});
