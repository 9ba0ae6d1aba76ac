// 200 storage versions change at once. How many are confirmed in time depends on the machine; what is said must be true.
import t from 'tap';
import { startCluster } from '../../testing/index.ts';
import { expiredHolds, manyWidgets, switchAtOnce } from '../../testing/workloads/crd-bursts.ts';
import { storedVersion } from '../../testing/workloads/crd-ledger.ts';
import { eventually } from '../../testing/eventually.ts';

t.setTimeout(600_000);
const cluster = await startCluster(t, { storageVersionApi: true });
const [a, b] = cluster.nodes;
const all = manyWidgets('burst', 200);
for (const widgets of all) await widgets.install(a.uvip);

t.test('no hold expires, and no sidecar that is running is said to be silent or to have taken writes', async (t) => {
  const warnings = await switchAtOnce(all, [a.uvip], 'v2');
  t.comment(`${warnings.length} changes were not confirmed in time`);
  t.equal(expiredHolds(cluster), 0);
  const problems = warnings.flatMap((warning) => warning.split('confirmed it: ')[1]?.split('; ') ?? warning);
  t.same(
    problems.filter((problem) => !/^[ab] has not (finished with it|confirmed it in time)/.test(problem)),
    [],
  );

  const last = all.at(-1);
  await eventually('a write', async () => (await last.apply(b.uvip, 'after')).status < 300, { timeout: 120_000 });
  t.equal(await storedVersion(cluster, last, 'after'), 'v2');
});
