// More storage version changes than promises.test.ts has time for, so that a rare race has its chance.
import t from 'tap';
import { Widgets } from '../../testing/fixtures/widgets.ts';
import { NEW, OLD, startCluster } from '../../testing/index.ts';
import { JSON_STORAGE } from '../../testing/workloads/crd-ledger.ts';
import { switchUnderWrites } from '../../testing/workloads/crd-switches.ts';

const CHANGES = 100;
const cluster = await startCluster(t, {
  servers: [OLD, NEW].map((version) => ({ version, flags: [JSON_STORAGE] })),
  storageVersionApi: true,
  sidecar: { flags: ['--crd-barrier-timeout=60s', '--crd-write-timeout=60s'] },
});

t.test(`no write lands in the wrong version in ${CHANGES} storage version changes`, async (t) => {
  const widgets = new Widgets('plain');
  const verdict = await switchUnderWrites(cluster, widgets, { route: 'uvip', count: CHANGES });
  t.has(verdict, { stale: 0, offDefinition: 0, offEntry: 0, refused: 0 });
  t.ok(verdict.writes > CHANGES, `${verdict.writes} writes`);
  t.same(await widgets.published(cluster.nodes[0].uvip), { entries: ['v1', 'v1'], common: 'v1' });
});
