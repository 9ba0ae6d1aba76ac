// The only new apiserver is down, and a controller manager starts with all its default controllers.
import t from 'tap';
import { AGGREGATED } from '../../testing/clients/answers.ts';
import { checkSidecars } from '../../testing/control-plane/check-sidecars.ts';
import { CONTAINER } from '../../testing/fixtures/version-skew.ts';
import { eventually, NEW_SERVER, OLD_SERVER, SKEW, startCluster } from '../../testing/index.ts';
import { collectGarbage, controllerStates, runAllControllers } from '../../testing/programs/controller-manager.ts';

const cluster = await startCluster(t, { servers: [OLD_SERVER, NEW_SERVER] });
const [a, b] = cluster.nodes;
const api = a.direct;

/** The verbs of DeviceClasses, in aggregated and in legacy discovery. */
async function verbsAt(endpoint) {
  const { apiVersion, plural } = SKEW.deviceClasses;
  const [group, version] = apiVersion.split('/');
  const { items } = await endpoint.get('/apis', { headers: { accept: AGGREGATED } });
  const { versions } = items.find(({ metadata }) => metadata.name === group);
  const { resources } = versions.find((entry) => entry.version === version);
  const legacy = await endpoint.get(`/apis/${apiVersion}`);
  return [
    resources.find(({ resource }) => resource === plural),
    legacy.resources.find(({ name }) => name === plural),
  ].map(({ verbs }) => verbs);
}

/**
 * A ReplicaSet that fills a quota of two pods. Only the quota controller makes room for a deleted pod's replacement.
 * It counts the pods in its cache, so a count that falls between a pod's admission and its event lets one too many in,
 * with or without uvip. Hence nothing here wants a third pod, and the quota comes after the first two.
 */
async function checkQuota(t, namespace) {
  const core = `/api/v1/namespaces/${namespace}`;
  await api.create('/api/v1/namespaces', { metadata: { name: namespace } });
  const labels = { app: 'web' };
  const template = { metadata: { labels }, spec: { containers: [CONTAINER] } };
  const replicaSets = `/apis/apps/v1/namespaces/${namespace}/replicasets`;
  const spec = { replicas: 2, selector: { matchLabels: labels }, template };
  await api.create(replicaSets, { metadata: { name: 'web' }, spec });
  await eventually('two pods in the cache', async () => (await api.get(`${replicaSets}/web`)).status.replicas === 2);

  await api.create(`${core}/resourcequotas`, { metadata: { name: 'two' }, spec: { hard: { pods: '2' } } });
  await eventually('the quota to refuse a third pod', async () => {
    const body = { metadata: { name: 'third' }, spec: template.spec };
    const { status, json } = await api.request(`${core}/pods?dryRun=All`, { method: 'POST', body });
    return status === 403 && json.message.includes('exceeded quota');
  });

  const pods = async () => (await api.get(`${core}/pods`)).items.map(({ metadata }) => metadata.name);
  const [deleted] = await pods();
  await api.delete(`${core}/pods/${deleted}`);
  const left = await eventually('a deleted pod to be replaced', async () => {
    const names = await pods();
    return names.length > 1 && !names.includes(deleted) && names;
  });
  t.equal(left.length, 2, 'a deleted pod is replaced, within the quota');
}

/** Gives what the controllers report once none of them waits any more. */
async function runControllers(t, endpoint, namespace, expected: string[] = []) {
  const manager = runAllControllers(cluster, endpoint);
  t.teardown(() => manager.stop());
  await checkQuota(t, namespace);
  await collectGarbage(api);
  return eventually('every controller to sync', () => {
    const states = controllerStates(manager);
    const behind = [...states.waiting, ...expected.filter((name) => !states.synced.includes(name))];
    if (behind.length > 0) throw new Error(behind.join(', '));
    return states;
  });
}

const [ALL_VERBS] = await verbsAt(a.uvip);
await b.apiserver.stop();
await Promise.all([a.sidecar.sees('b', false), b.sidecar.sees('b', false)]);
let directly;

async function checkSameAsDirectly(t, endpoint, namespace) {
  const { started, synced } = await runControllers(t, endpoint, namespace, directly.synced);
  t.same(started, directly.started);
  // On a busy machine, a controller may have logged nothing yet when the direct run's log was read.
  t.same(
    synced.filter((name) => directly.synced.includes(name)),
    directly.synced,
  );
}

t.test('without uvip, every controller works', async (t) => {
  directly = await runControllers(t, a.direct, 'direct');
  t.ok(directly.started.length > 30 && directly.synced.length > 30, 'the log was understood');
  t.ok(directly.synced.includes('resource quota') && directly.synced.includes('garbage collector'));
});

t.test("the down server's resources are listed with every verb but watch", async (t) => {
  const verbs = ALL_VERBS.filter((verb) => verb !== 'watch');
  t.equal(verbs.length, ALL_VERBS.length - 1);
  for (const { name, uvip } of [a, b]) t.same(await verbsAt(uvip), [verbs, verbs], name);
});

t.test('through the sidecar beside the dead apiserver, the same controllers work', async (t) => {
  await checkSameAsDirectly(t, b.uvip, 'beside');
});

t.test('and through another, with the whole node gone', async (t) => {
  await b.sidecar.stop();
  await checkSameAsDirectly(t, a.uvip, 'peer');
});

t.test("dependents of unreachable owners don't starve the garbage collector", async (t) => {
  const { apiVersion, kind } = SKEW.deviceClasses;
  const path = '/api/v1/namespaces/default/configmaps';
  for (let i = 0; i < 20; i++) {
    const ownerReferences = [{ apiVersion, kind, name: `owner-${i}`, uid: crypto.randomUUID() }];
    await api.create(path, { metadata: { name: `dependent-${i}`, labels: { owner: 'away' }, ownerReferences } });
  }
  // If each lookup held the only worker for client-go's ten tries, other garbage would wait for minutes.
  const manager = cluster.runControllerManager(a.uvip, { flags: ['--concurrent-gc-syncs=1', '--kube-api-qps=200'] });
  t.teardown(() => manager.stop());
  await collectGarbage(api);
  await collectGarbage(api);
  t.equal((await api.get(`${path}?labelSelector=owner=away`)).items.length, 20, 'and they are kept');
  await manager.stop();
  await api.delete(`${path}?labelSelector=owner=away`);
});

t.test('when it is back, they can be watched again', async (t) => {
  await b.apiserver.start();
  await b.sidecar.start();
  await cluster.converged();
  t.same(await verbsAt(a.uvip), [ALL_VERBS, ALL_VERBS]);
});

checkSidecars(t, cluster);
