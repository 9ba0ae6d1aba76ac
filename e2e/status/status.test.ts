// Each run waits for Leases to be renewed, so the runs of one test go side by side.
import t from 'tap';
import { asVersion } from '../../testing/clients/answers.ts';
import { eventually, grant, NEW, NEW_SERVER, OLD, OLD_SERVER, SKEW, startCluster } from '../../testing/index.ts';
import { runUvip } from '../../testing/programs/uvip.ts';

const cluster = await startCluster(t, {
  servers: [{ ...OLD_SERVER, sidecar: { flags: ['--update-routing=newest'] } }, NEW_SERVER],
  storageVersionApi: true,
  audit: true,
});
const [a, b] = cluster.nodes;
const NAMESPACE = '/api/v1/namespaces/default';
const nameOf = ({ apiVersion, plural }) => `${apiVersion}/${plural}`;

async function status(kubeconfig: string, ...args: string[]) {
  const result = await runUvip(kubeconfig, ['status', ...args]);
  return { ...result, json: args.includes('json') && result.stdout ? JSON.parse(result.stdout) : undefined };
}

t.test('a healthy control plane in mid-upgrade', async (t) => {
  // The least that the command needs.
  await grant(
    a.direct,
    'alice',
    [{ apiGroups: ['coordination.k8s.io'], resources: ['leases'], verbs: ['list'] }],
    'kube-system',
  );
  await eventually('the role', () =>
    a.direct.get('/apis/coordination.k8s.io/v1/namespaces/kube-system/leases', { as: cluster.users.alice }),
  );
  // The time-out only matters on a very busy machine.
  const ask = (kubeconfig, ...args) => status(kubeconfig, '--timeout=1m', ...args);
  const [json, text, byVersion, byUpdate, refused] = await Promise.all([
    ask(a.uvip.kubeconfig(), '-o', 'json'),
    ask(a.direct.kubeconfig(cluster.users.alice)),
    ask(b.direct.kubeconfig(), '--route', 'GET', NAMESPACE, '--client-version', NEW, '-o', 'json'),
    ask(b.uvip.kubeconfig(), '--route', 'patch', NAMESPACE),
    ask(a.uvip.kubeconfig({ token: 'wrong' })),
  ]);

  await t.test('is safe, and its differences are listed', async (t) => {
    t.has(json, { code: 0, stderr: '', json: { safe: true } });
    const healthy = { health: 'healthy', sidecar: 'ready' };
    t.has(json.json.apiservers, [
      { hostname: 'a', version: OLD, ...healthy },
      { hostname: 'b', version: NEW, ...healthy },
    ]);
    const servedBy = Object.fromEntries(json.json.partlyServed.map((row) => [row.resource, row.servedBy.join()]));
    t.has(servedBy, { [nameOf(SKEW.deviceClasses)]: 'b', [nameOf(SKEW.leaseCandidates)]: 'a', 'v1/pods/resize': 'b' });
    t.notOk(servedBy['v1/pods']);
    t.same(json.json.apiservers[0].unavailableWhileDown, [nameOf(SKEW.leaseCandidates)]);
    t.equal(json.json.storageVersions.unknown, null);
  });

  await t.test('an apiserver alone can tell a user who may only list Leases', async (t) => {
    t.has(text, { code: 0, stderr: '' });
    t.match(text.stdout, /Storage versions were not compared: .*403/);
    t.match(text.stdout, /\nSAFE to take one apiserver down.\n$/);
  });

  await t.test('--route names the server that really answers', async (t) => {
    t.has(byVersion.json.routes, [
      { through: 'a', to: [await cluster.servedBy(await a.uvip.request(NAMESPACE, asVersion(NEW)))] },
      { through: 'b', to: [await cluster.servedBy(await b.uvip.request(NAMESPACE, asVersion(NEW)))] },
    ]);
    t.equal(byVersion.json.routes[0].reason, 'client-version');
    const patch = { method: 'PATCH', body: {}, headers: { 'content-type': 'application/merge-patch+json' } };
    const server = await cluster.servedBy(await a.uvip.request(NAMESPACE, patch));
    t.match(byUpdate, { code: 0, stdout: new RegExp(`^a +${server} +update-newest `, 'm') });
  });

  await t.test('a refusal is an error, not a verdict', async (t) => {
    t.has(refused, { code: 1, stdout: '' });
    t.match(refused.stderr, /401 Unauthorized/);
  });

  await t.test('with b killed a moment ago, it is not safe, and what was predicted is what answers 503', async (t) => {
    await Promise.all([b.apiserver.stop(), b.sidecar.stop()]);
    const [after, route] = await Promise.all([
      status(a.uvip.kubeconfig(), '-o', 'json', '--timeout=11s'),
      eventually('the report of a', async () => {
        const run = await status(a.direct.kubeconfig(), '--timeout=11s', '--route', 'GET', SKEW.deviceClasses.path);
        return /^a +503/m.test(run.stdout) && run;
      }),
    ]);
    t.has(after, { code: 3, json: { safe: false, apiservers: [{}, { health: 'silent', sidecar: 'silent' }] } });
    t.match(route, { code: 3, stdout: /^b +unknown +no-report/m });

    const predicted: string[] = json.json.apiservers[1].unavailableWhileDown;
    t.ok(predicted.includes(nameOf(SKEW.deviceClasses)));
    for (const resource of predicted) {
      const core = resource.startsWith('v1/');
      const parts = resource.split('/');
      const path = `/${core ? 'api' : 'apis'}/${parts.toSpliced(core ? 2 : 3, 0, 'name').join('/')}`;
      t.equal((await a.uvip.request(path)).status, 503, path);
    }
  });
});
