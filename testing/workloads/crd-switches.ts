import { eventually, type Cluster } from '../index.ts';
import { audit, Writers, type Verdict } from './crd-ledger.ts';
import { confirmed, type Widgets } from '../fixtures/widgets.ts';

export interface Switches {
  route: 'uvip' | 'direct';
  count: number;
  /** How many changes follow each other with no write in between. 2 makes v1 → v2 → v1. */
  burst?: number;
}

/** Makes the CRD, switches its storage version back and forth under writers on every node, and reads etcd. */
export async function switchUnderWrites(
  cluster: Cluster,
  widgets: Widgets,
  { route, count, burst = 1 }: Switches,
): Promise<Verdict & { refused: number }> {
  const { nodes } = cluster;
  const revision = await cluster.etcd.revision();
  confirmed(await widgets.install(nodes[0][route]));
  for (const node of nodes) await eventually('the CRD to be served', () => node[route].get(widgets.path()));

  const writers = await new Writers(widgets).start(nodes, route);
  try {
    for (let i = 1; i <= count; i++) {
      const response = await widgets.change(nodes[Math.floor(i / 2) % nodes.length][route], {
        storage: i % 2 ? 'v2' : 'v1',
      });
      writers.after = confirmed(response).json.metadata.generation;
      if (i % burst !== 0) continue;
      await writers.writeNow();
    }
  } finally {
    await writers.stop();
  }
  return { ...(await audit(cluster, widgets, revision)), refused: writers.refusals.length };
}
