// With the StorageVersion API on, and the cases that need restarts or 25 s of a Lease's silence. It takes 3 minutes.
import t from 'tap';
import { Gadgets } from '../../testing/fixtures/gadgets.ts';
import { startCluster } from '../../testing/index.ts';
import { runUvip } from '../../testing/programs/uvip.ts';
import { encryptionFlag, MIXED_STORAGE, plantSecrets, secretsByKey } from './built-ins.ts';
import { checkMigrated, COUNT, promises } from './promises.ts';
import { migrate, pauseMigration } from './runs.ts';
import { several } from './several.ts';

const cluster = await startCluster(t, { ...MIXED_STORAGE, storageVersionApi: true });
const [a, b] = cluster.nodes;

several(t, cluster);
promises(t, cluster);

// This leaves b's apiserver down.
t.test('an apiserver is killed in mid-run', async (t) => {
  const gadgets = await new Gadgets('killed').prepare(a.uvip, COUNT);
  const before = await gadgets.read(a.uvip);
  const run = await pauseMigration(cluster, b.uvip, gadgets);
  run.daemon.thaw();
  await b.apiserver.stop('SIGKILL');
  t.has(await run.finish(), { code: 0 });
  await checkMigrated(t, cluster, gadgets, before);
});

t.test('an apiserver that was down comes back in mid-run', async (t) => {
  await b.apiserver.stop();
  await a.sidecar.sees('b', false);
  const gadgets = await new Gadgets('back').prepare(a.uvip, COUNT);
  t.match(await runUvip(a.uvip.kubeconfig(), ['wait', `crd/${gadgets.name}`]), { stdout: 'by a; not running: b' });
  const run = await pauseMigration(cluster, a.uvip, gadgets);
  await b.apiserver.start();
  await cluster.converged();
  t.equal((await gadgets.apply(b.uvip, 0, { text: 'through the one that was down' })).status, 200);
  const written = await gadgets.read(a.uvip);
  t.match(await run.finish(), { code: 0, output: 'starting again, because b came back' });
  await checkMigrated(t, cluster, gadgets, written);
});

t.test('every built-in resource that the servers agree on can be migrated', async (t) => {
  const { stdout: names } = await a.uvip.kubectl(['api-resources', '--verbs=list,patch', '-o=name']);
  const builtIn = names.split('\n').filter((name) => name && !/\.(example\.com|uvip\.io)$/.test(name));
  const { resources } = JSON.parse((await migrate(a.uvip, '-o=json', ...builtIn)).stdout);
  t.ok(resources.length > 50);
  const failed = resources.filter(({ error }) => error && !error.includes('storage versions differ'));
  t.same(failed, []);
});

t.test('after a new encryption key, no Secret has the old one', async (t) => {
  await plantSecrets(cluster, 5);
  t.has(await migrate(a.uvip, 'secrets'), { code: 0 });
  for (const { apiserver } of cluster.nodes) {
    await apiserver.restart({ flags: apiserver.settings.flags.with(-1, encryptionFlag(cluster, 'second')) });
  }
  await cluster.converged();
  t.strictSame(await secretsByKey(cluster), { first: 5 });
  t.match(await migrate(a.uvip, 'secrets'), { code: 0, stdout: '5 rewritten' });
  t.strictSame(await secretsByKey(cluster), { second: 5 });
});

t.test('an apiserver that never had a sidecar holds a migration up until it has stopped', async (t) => {
  const gadgets = await new Gadgets('joined').prepare(a.uvip, 3);
  const before = await gadgets.read(a.uvip);
  const c = await cluster.addNode({ ...b.apiserver.settings, sidecar: false });
  await c.apiserver.start();
  for (const endpoint of [a.uvip, c.direct]) {
    const result = await migrate(endpoint, `crd/${gadgets.name}`, '--timeout=5s');
    t.match(result, { code: 1, stderr: '\n  c: has no sidecar' });
  }
  t.match(await migrate(a.uvip, 'secrets', '--timeout=5s'), { code: 1, stderr: '\n  c: has no sidecar' });
  t.strictSame([await gadgets.inEtcd(cluster), await gadgets.storedVersions(a.uvip)], [{ v1: 3 }, ['v1', 'v2']]);

  // b dies whole, so nothing but its Lease can say so.
  await Promise.all([c.apiserver.stop(), b.apiserver.stop(), b.sidecar.stop()]);
  t.has(await migrate(a.uvip, `crd/${gadgets.name}`), { code: 0 });
  await checkMigrated(t, cluster, gadgets, before);
  t.match(await migrate(a.uvip, 'secrets', '--timeout=3s'), { code: 1, stderr: /b: does not answer.*uvip forget/ });
});
