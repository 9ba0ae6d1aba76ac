// What the write gate costs in time. On its own: `node e2e/crd/timing.ts`, after `npm run build`.
import { randomUUID } from 'node:crypto';
import { Cluster, eventually, type Endpoint } from '../harness/index.ts';
import { confirmed, Widgets } from './widgets.ts';

/** Milliseconds. */
export interface Spread {
  median: number;
  p90: number;
  max: number;
}

export interface GateTiming {
  /** The longest write during each storage version change, with one writer going through each sidecar. */
  writePause: Spread;
  /** The same directly, where the apiserver builds a new handler and nothing is held. */
  writePauseDirect: Spread;
  create: Spread;
  createDirect: Spread;
  /** Directly, until every apiserver serves the new CRD, which is what the reply through uvip means. */
  createDirectUntilServed: Spread;
}

function spread(samples: number[]): Spread {
  const sorted = samples.toSorted((a, b) => a - b);
  const at = (share: number) => Math.round(sorted[Math.floor(share * (sorted.length - 1))]);
  return { median: at(0.5), p90: at(0.9), max: at(1) };
}

async function timed(action: () => Promise<unknown>): Promise<number> {
  const started = performance.now();
  await action();
  return performance.now() - started;
}

const newWidgets = () => new Widgets(`timing-${randomUUID().slice(0, 8)}`);

async function served(widgets: Widgets, endpoints: Endpoint[]): Promise<void> {
  const options = { interval: 2 };
  await Promise.all(
    endpoints.map((each) => eventually('the CRD', () => each.get(`/apis/${widgets.group}/v1`), options)),
  );
}

async function writePauses(endpoints: Endpoint[], rounds: number): Promise<number[]> {
  const widgets = newWidgets();
  confirmed(await widgets.install(endpoints[0]));
  await served(widgets, endpoints);
  const pauses = [];
  // The first round warms up connections and caches.
  for (let round = 0; round <= rounds; round++) {
    let changed = false;
    const longest = endpoints.map(async (endpoint, i) => {
      const times = [];
      for (let last = false; !last;) {
        last = changed;
        times.push(await timed(() => widgets.apply(endpoint, `writer-${i}`)));
      }
      return Math.max(...times);
    });
    const change = widgets.change(endpoints[0], { storage: round % 2 ? 'v1' : 'v2' });
    confirmed(await change.finally(() => (changed = true)));
    pauses.push(Math.max(...(await Promise.all(longest))));
  }
  await endpoints[0].delete(widgets.crdPath);
  return pauses.slice(1);
}

/** Needs a running cluster with a sidecar on every node. It deletes the CRDs that it makes. */
export async function measureGateTiming(cluster: Cluster, rounds = 30): Promise<GateTiming> {
  const [uvip, direct] = (['uvip', 'direct'] as const).map((route) => cluster.nodes.map((node) => node[route]));
  const writePause = spread(await writePauses(uvip, rounds));
  const writePauseDirect = spread(await writePauses(direct, rounds));

  const [create, createDirect, untilServed] = [[], [], []];
  for (let round = 0; round < rounds; round++) {
    const [first, second] = [newWidgets(), newWidgets()];
    const reply = await timed(async () => confirmed(await first.install(direct[0])));
    createDirect.push(reply);
    untilServed.push(reply + (await timed(() => served(first, direct))));
    // A no-op returns when the sidecars have finished with the first, so that the second has them to itself.
    confirmed(await first.change(uvip[0], {}));
    create.push(await timed(async () => confirmed(await second.install(uvip[0]))));
    for (const { crdPath } of [first, second]) {
      await direct[0].delete(crdPath);
      await eventually('the CRD to go', async () => (await direct[0].request(crdPath)).status === 404);
    }
  }
  const creates = { create: spread(create), createDirect: spread(createDirect) };
  return { writePause, writePauseDirect, ...creates, createDirectUntilServed: spread(untilServed) };
}

if (import.meta.main) {
  const cluster = await Cluster.create({ storageVersionApi: true });
  try {
    await cluster.start();
    console.table(await measureGateTiming(cluster));
  } finally {
    await cluster.stop();
  }
}
