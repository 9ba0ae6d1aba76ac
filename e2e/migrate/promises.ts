// M1 to M3 on mixed servers, judged by what etcd holds.
import type { Test } from 'tap';
import { Gadgets } from '../../testing/fixtures/gadgets.ts';
import { confirmed } from '../../testing/fixtures/widgets.ts';
import { eventually, type Cluster, type Endpoint } from '../../testing/index.ts';
import { runUvip } from '../../testing/programs/uvip.ts';
import { migrate, migrateJson, pauseMigration } from './runs.ts';

/** At the pace of a paused run, enough to last most of a second. */
export const COUNT = 80;

/** The end of every story: nothing is left in v1, and once v1 has left the CRD, every object still reads. */
export async function checkMigrated(t: Test, cluster: Cluster, gadgets: Gadgets, expected: object[]) {
  const running = cluster.nodes.filter(({ apiserver, sidecar }) => apiserver.running && sidecar.running);
  t.strictSame(await gadgets.inEtcd(cluster), { v2: expected.length }, 'M1: etcd holds only v2');
  t.strictSame(await gadgets.storedVersions(running[0].uvip), ['v2']);
  confirmed(await gadgets.change(running[0].uvip, { storage: 'v2', listed: ['v2'] }));
  for (const { direct } of running) {
    t.strictSame(await eventually('a list', () => gadgets.read(direct)), expected, 'M3: nothing has changed');
  }
}

/** Counts up in the first objects, creates others and deletes the last ones, and notes each write that succeeded. */
function startWriters(gadgets: Gadgets, endpoints: Endpoint[]) {
  const counts = new Map<number, number>();
  let [stopped, created, doomed] = [false, COUNT, COUNT - 1];
  async function write(endpoint: Endpoint, turn: number) {
    const index = turn % 10;
    const object = await endpoint.get(gadgets.path(index));
    object.spec.count = (object.spec.count ?? 0) + 1;
    const { status, text } = await endpoint.request(gadgets.path(index), { method: 'PUT', body: object });
    if (status === 200) counts.set(index, (counts.get(index) ?? 0) + 1);
    else if (status !== 409) throw new Error(text);
    if (turn % 8 === 0) confirmed(await gadgets.apply(endpoint, created++, { text: 'new' }));
    if (turn % 8 === 4 && doomed > COUNT / 2) await endpoint.delete(gadgets.path(doomed--));
  }
  const loops = [...endpoints, ...endpoints].map(async (endpoint) => {
    for (let turn = 0; !stopped; turn++) await write(endpoint, turn);
  });
  return async function stop() {
    stopped = true;
    await Promise.all(loops);
    return { counts, objects: created - (COUNT - 1 - doomed) };
  };
}

export function promises(t: Test, cluster: Cluster) {
  const [a, b] = cluster.nodes;

  t.test('under concurrent writers, straight after a change that went around uvip', async (t) => {
    const gadgets = new Gadgets('writers', { namespaces: ['default', 'kube-public'], status: true });
    await gadgets.install(a.uvip, COUNT);
    const stop = startWriters(gadgets, [a.uvip, b.uvip]);
    await gadgets.change(b.direct, { storage: 'v2' });
    const result = await migrateJson(a.uvip, `crd/${gadgets.name}`);
    t.same(Object.keys(await gadgets.inEtcd(cluster)), ['v2'], 'M1, with the writers still at it');
    const { counts, objects } = await stop();
    t.has(result, { code: 0, storedVersions: ['v2'], removableVersions: ['v1'] });

    const all = await gadgets.read(a.uvip);
    t.equal(all.length, objects, 'no create or delete is undone');
    t.ok(counts.size > 0, 'the writers wrote');
    const written = (object) => counts.get(Number(object.metadata.labels.index)) ?? 0;
    t.same(
      all.map(({ spec, metadata }) => [spec.count ?? 0, metadata.generation]),
      all.map((object) => [written(object), 1 + written(object)]),
      'M3: each write counts once, and nothing else does',
    );
    await checkMigrated(t, cluster, gadgets, all);
  });

  t.test('the storage version goes back and forth in mid-run', async (t) => {
    const gadgets = await new Gadgets('flipped').prepare(a.uvip, COUNT);
    const run = await pauseMigration(cluster, a.uvip, gadgets);
    confirmed(await gadgets.change(b.uvip, { storage: 'v1' }));
    // The pass has left this one behind it.
    await gadgets.apply(b.uvip, 0, { text: 'written as v1 again' });
    confirmed(await gadgets.change(b.uvip, { storage: 'v2' }));
    const before = await gadgets.read(a.uvip);
    t.match(await run.finish(), { code: 0, output: 'starting again, because the CRD changed from generation 2 to 4' });
    await checkMigrated(t, cluster, gadgets, before);
  });

  t.test('the command is killed, stopped and disturbed, and run again each time', async (t) => {
    const gadgets = await new Gadgets('stopped').prepare(a.uvip, 2 * COUNT);
    const before = await gadgets.read(a.uvip);
    async function pause() {
      const { v2 = 0 } = await gadgets.inEtcd(cluster);
      return pauseMigration(cluster, b.uvip, gadgets, v2);
    }

    await (await pause()).daemon.stop('SIGKILL');
    t.strictSame(await gadgets.storedVersions(a.uvip), ['v1', 'v2']);

    const stopped = await pause();
    stopped.daemon.signal('SIGTERM');
    t.match(await stopped.finish(), { code: 1, output: /: interrupted\n +Objects: .*\d+ not reached/ });
    t.strictSame(await gadgets.storedVersions(a.uvip), ['v1', 'v2']);

    const rolledBack = await pause();
    confirmed(await gadgets.change(a.uvip, { storage: 'v1' }));
    t.match(await rolledBack.finish(), { code: 1, output: 'the storage version changed from v2 to v1' });
    t.strictSame(await gadgets.storedVersions(a.uvip), ['v1', 'v2']);

    confirmed(await gadgets.change(a.uvip, { storage: 'v2' }));
    const { v1 = 0, v2 = 0 } = await gadgets.inEtcd(cluster);
    t.has(await migrateJson(b.uvip, `crd/${gadgets.name}`), { code: 0, objects: { rewritten: v1, current: v2 } });
    await checkMigrated(t, cluster, gadgets, before);
  });

  t.test('an apiserver runs without its sidecar', async (t) => {
    const gadgets = await new Gadgets('bare').prepare(a.uvip, 3);
    const before = await gadgets.read(a.uvip);
    await b.sidecar.stop();
    t.teardown(() => b.sidecar.running || b.sidecar.start().then(() => cluster.converged()));
    // For a moment a's sidecar is unsure too, and that would stop the migration whatever is made of b.
    const waited = await eventually('a to confirm', async () => {
      const result = await runUvip(a.uvip.kubeconfig(), ['wait', `crd/${gadgets.name}`, '--timeout=0']);
      return !result.stderr.includes('\n  a: ') && result;
    });
    const [crd, secrets] = await Promise.all([
      migrate(a.uvip, `crd/${gadgets.name}`, '--timeout=2s'),
      migrate(a.uvip, 'secrets', '--timeout=2s'),
    ]);
    for (const result of [crd, waited]) t.match(result, { code: 1, stdout: /^$/, stderr: /\n {2}b: has .*sidecar/ });
    t.match(secrets, { code: 1, stderr: /storage version is known:\n {2}b: does not answer/ });
    t.strictSame(await gadgets.inEtcd(cluster), { v1: 3 }, 'M2: it has not begun');
    t.strictSame(await gadgets.storedVersions(a.uvip), ['v1', 'v2']);

    const waiting = migrate(a.uvip, `crd/${gadgets.name}`);
    await b.sidecar.start();
    t.has(await waiting, { code: 0 });
    await cluster.converged();
    await checkMigrated(t, cluster, gadgets, before);
  });
}
