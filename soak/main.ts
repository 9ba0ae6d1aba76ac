// Churns watches, connections and CRDs through two sidecars, and fails unless their memory, sockets and timers come back.
//
//   npm run soak -- [--duration=10m] [--pause=100ms]
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import { duration } from '../src/commands/flags/value-types.ts';
import { bugsLogged } from '../testing/fixtures/faults.ts';
import { Cluster, eventually, NEW_SERVER, OLD_SERVER, type Node } from '../testing/index.ts';
import { CHURNS } from './churn.ts';

/** Compiled code goes on growing a little after the warm-up, and uvip's own calls come and go. */
const SLACK = { heapMiB: 4, residentMiB: 48, sockets: 3, timers: 3 };
/** Idle connections to the apiservers are kept for a minute. */
const SETTLE_MS = 120_000;

type Usage = typeof SLACK;

function readOptions() {
  try {
    const { values } = parseArgs({
      options: { duration: { type: 'string', default: '10m' }, pause: { type: 'string', default: '100ms' } },
    });
    return { durationMs: duration.parse(values.duration), pauseMs: duration.parse(values.pause) };
  } catch (error) {
    console.error(`${(error as Error).message}\nUsage: npm run soak -- [--duration=10m] [--pause=100ms]`);
    return process.exit(2);
  }
}

const { durationMs, pauseMs } = readOptions();
const rounds = { watches: 0, connections: 0, crds: 0 };
const failures: string[] = [];

async function churnFor(cluster: Cluster, ms: number): Promise<void> {
  const end = performance.now() + ms;
  const repeat = async (name: keyof typeof CHURNS) => {
    while (performance.now() < end) {
      await CHURNS[name](cluster, rounds[name]++).catch((error: Error) => failures.push(`${name}: ${error.message}`));
      await sleep(pauseMs);
    }
  };
  await Promise.all([repeat('watches'), repeat('connections'), repeat('crds')]);
}

async function measure({ sidecar }: Node): Promise<Usage> {
  const readings = () => sidecar.logs().flatMap(({ usage }) => usage ?? []);
  const before = readings().length;
  sidecar.signal('SIGUSR2');
  return eventually('a measurement', () => readings()[before]);
}

function excesses(usage: Usage, baseline: Usage): string[] {
  const kinds = Object.keys(SLACK) as (keyof Usage)[];
  const over = kinds.filter((kind) => usage[kind] > baseline[kind] + SLACK[kind]);
  return over.map((kind) => `${kind} went from ${baseline[kind]} to ${usage[kind]}`);
}

async function settle(node: Node, baseline: Usage, end: number): Promise<Usage> {
  for (;;) {
    const usage = await measure(node);
    if (excesses(usage, baseline).length === 0 || performance.now() > end) return usage;
    await sleep(5000);
  }
}

async function soak(cluster: Cluster): Promise<void> {
  const measureAll = () => Promise.all(cluster.nodes.map(measure));
  const idle = await measureAll();
  console.log(`Churning for ${durationMs / 1000} s. The first fifth warms up.`);
  await churnFor(cluster, durationMs / 5);
  const warm = await measureAll();
  await churnFor(cluster, (durationMs * 4) / 5);
  const end = await measureAll();

  console.log('Waiting for idle connections to close.');
  const deadline = performance.now() + SETTLE_MS;
  const table: Record<string, Usage> = {};
  for (const [index, node] of cluster.nodes.entries()) {
    // Memory is compared with that of a warm process, and the rest with a process that has served nobody.
    const baseline = { ...warm[index], sockets: idle[index].sockets, timers: idle[index].timers };
    const settled = await settle(node, baseline, deadline);
    failures.push(...excesses(settled, baseline).map((excess) => `sidecar ${node.name}: ${excess}`));
    const stages = { idle: idle[index], warm: warm[index], end: end[index], settled };
    for (const [stage, usage] of Object.entries(stages)) table[`${node.name} ${stage}`] = usage;
  }
  console.table(table);
  console.log('Rounds:', rounds);
  failures.push(...bugsLogged(cluster.nodes).map((line) => JSON.stringify(line)));
}

// uvip's own limit, from the start: V8 otherwise grows its young generation for minutes, which looks like a leak.
const YOUNG_GENERATION = ['--min-semi-space-size=8', '--max-semi-space-size=8'];
const sidecar = {
  nodeFlags: [...YOUNG_GENERATION, '--expose-gc', `--import=${join(import.meta.dirname, 'gauge.ts')}`],
};
const cluster = await Cluster.create({ servers: [OLD_SERVER, NEW_SERVER], storageVersionApi: true, sidecar });
try {
  await cluster.start();
  await soak(cluster);
} catch (error) {
  failures.push(String(error));
}
if (failures.length > 0)
  console.error(`${failures.length} failures:\n${failures.slice(-20).join('\n')}\n${cluster.report()}`);
else console.log('Memory, sockets and timers came back, and no request failed.');
await cluster.stop({ keepLogs: failures.length > 0 });
process.exit(failures.length > 0 ? 1 : 0);
