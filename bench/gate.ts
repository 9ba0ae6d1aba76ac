// How long the write gate holds things up, on idle servers.
import { randomUUID } from 'node:crypto';
import { confirmed, Widgets } from '../testing/fixtures/widgets.ts';
import { crdGone, eventually, type Endpoint } from '../testing/index.ts';
import type { Stage } from './stage.ts';

const PAUSE = 'longest write during a storage version change (ms)';
const CREATE = 'CRD create (ms)';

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

export async function gate({ cluster, size, results }: Stage): Promise<void> {
  const [uvip, direct] = (['uvip', 'direct'] as const).map((route) => cluster.nodes.map((node) => node[route]));
  for (const pause of await writePauses(uvip, size.crdChanges)) results.add(PAUSE, 'uvip', pause);
  // Here nothing is held, but the apiserver builds a new handler.
  for (const pause of await writePauses(direct, size.crdChanges)) results.add(PAUSE, 'direct', pause);

  for (let round = 0; round < size.crdChanges; round++) {
    const [first, second] = [newWidgets(), newWidgets()];
    const reply = await timed(async () => confirmed(await first.install(direct[0])));
    results.add(CREATE, 'direct', reply);
    // This is what the reply through uvip means.
    results.add(CREATE, 'direct, until both serve it', reply + (await timed(() => served(first, direct))));
    // A no-op returns when the sidecars have finished with the first, so that the second has them to itself.
    confirmed(await first.change(uvip[0], {}));
    results.add(CREATE, 'uvip', await timed(async () => confirmed(await second.install(uvip[0]))));
    for (const { crdPath } of [first, second]) {
      await direct[0].delete(crdPath);
      await crdGone(direct[0], crdPath);
    }
  }
}
