// How the sidecar's costs grow with the number of CRDs, and what unchanged discovery costs.
import { setTimeout as sleep } from 'node:timers/promises';
import { eventually } from '../testing/index.ts';
import { cpuPerRequest, tokenGet, writeLoad } from './requests.ts';
import { crd, CRDS, type Stage } from './stage.ts';
import { MIB, residentBytes } from './usage.ts';

const STORAGE_VERSIONS = '/apis/internal.apiserver.k8s.io/v1alpha1/storageversions';
const SCHEMA_BYTES = 10_000;

export async function discovery(stage: Stage): Promise<void> {
  const { node, contenders, results } = stage;
  const merges = async () => (await node.sidecar.metrics()).sum('uvip_discovery_merges_total');
  await node.uvip.get('/apis', { headers: { accept: '*/*' } });
  const before = await merges();
  await cpuPerRequest(stage, 'CPU per GET of merged /apis (µs)', [contenders.uvip], (uvip) =>
    tokenGet(stage, uvip, '/apis'),
  );
  results.add('merges during all those requests', 'uvip', (await merges()) - before);
}

/** Leaves the cluster with one apiserver and many CRDs, so it comes last. */
export async function manyCrds(stage: Stage): Promise<void> {
  const { cluster, node, contenders, size, results } = stage;
  const { sidecar } = node;
  // Each apiserver's own work on so many CRDs fills a core.
  await Promise.all([cluster.nodes[1].sidecar.stop(), cluster.nodes[1].apiserver.stop()]);
  const allOpen = async (count: number) => {
    const metrics = await sidecar.metrics();
    return metrics.sum('uvip_crd_gates') > count && metrics.sum('uvip_crd_gates_closed') === 0;
  };
  const published = async () => {
    const { items } = await node.direct.get(STORAGE_VERSIONS);
    const ours = items.filter(({ metadata }) => metadata.name.startsWith('bench.example.com.many'));
    return new Set<string>(ours.map(({ metadata }) => `${metadata.name} ${metadata.resourceVersion}`));
  };

  let made = 0;
  for (const count of size.crdCounts) {
    for (; made < count; made++) await node.direct.create(CRDS, crd(`many${made}`, 'x'.repeat(SCHEMA_BYTES)));
    await eventually('every gate to open', () => allOpen(count), { timeout: 900_000, interval: 500 });
    const before = await published();
    if (before.size !== count) throw new Error(`${before.size} of ${count} StorageVersions are published`);

    const of = `${count.toLocaleString('en')} CRDs`;
    for (let round = 0; round < size.watchRounds; round++) {
      await sidecar.stop();
      const started = performance.now();
      await sidecar.start();
      await eventually('every gate to open', () => allOpen(count), { timeout: 300_000 });
      results.add('restart until every gate is open (s)', of, (performance.now() - started) / 1000);
      await sleep(size.idleSeconds * 100);
      results.add('memory after that restart (MiB)', of, residentBytes(sidecar.pid!) / MIB);
    }
    results.add('StorageVersions rewritten by those restarts', of, (await published()).difference(before).size);

    const uvip = { ...contenders.uvip, name: of };
    await cpuPerRequest(stage, 'CPU per GET, by number of CRDs (µs)', [uvip], () => tokenGet(stage, uvip));
    await cpuPerRequest(stage, 'CPU per write, by number of CRDs (µs)', [uvip], await writeLoad(stage));
  }
}
