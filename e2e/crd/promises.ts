// What the short and the long test of G1 to G3 share.
import type { Test } from 'tap';
import type { Widgets } from '../../testing/fixtures/widgets.ts';
import { NEW, OLD, startCluster, type Cluster } from '../../testing/index.ts';
import { JSON_STORAGE } from '../../testing/workloads/crd-ledger.ts';
import { switchUnderWrites } from '../../testing/workloads/crd-switches.ts';

export const startPatientPair = (t: Test) =>
  startCluster(t, {
    servers: [OLD, NEW].map((version) => ({ version, flags: [JSON_STORAGE] })),
    storageVersionApi: true,
    sidecar: { flags: ['--crd-barrier-timeout=60s', '--crd-write-timeout=60s'] },
  });

export async function checkSwitches(t: Test, cluster: Cluster, widgets: Widgets, count: number, burst = 1) {
  const verdict = await switchUnderWrites(cluster, widgets, { route: 'uvip', count, burst });
  t.has(verdict, { stale: 0, offDefinition: 0, offEntry: 0, refused: 0 });
  t.ok(verdict.writes > count, `${verdict.writes} writes`);
  t.same(await widgets.published(cluster.nodes[0].uvip), { entries: ['v1', 'v1'], common: 'v1' });
}
