// "For each node" of docs/upgrade.md, and what no client may notice meanwhile.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Test } from 'tap';
import { Daemon } from '../../testing/index.ts';
import { containersOf } from './checks.ts';
import type { Cluster, Node } from './cluster.ts';
import { upgrading } from './manual.ts';
import { Traffic } from './traffic.ts';

/** The manual's pause between two apiservers' restarts, in which the first one's watch cache gains a history. */
const PAUSE_MS = 90_000;

const [ASK, CORDON, TRY, UNCORDON] = upgrading('For each node');

const forCluster = ({ nodes }: Cluster, commands: string) =>
  commands.replace('--apiservers 3', `--apiservers ${nodes.length}`);

export const untilSafe = (cluster: Cluster) =>
  cluster.run(`until ${forCluster(cluster, ASK).trim()}; do sleep 5; done`);

/** Runs `uvip status --watch` until the test ends. Gives a function for its reports since the first safe one. */
async function followStatus(t: Test, cluster: Cluster): Promise<() => any[]> {
  const follower = new Daemon('uvip status', `${cluster.dir}/status-${Date.now()}.log`);
  const flags = ['--watch', '--output=json', `--kubeconfig=${cluster.kubeconfig()}`];
  follower.spawn([...cluster.uvip, 'status', ...flags]);
  t.teardown(() => follower.stop());
  const reports = () =>
    follower
      .output()
      .split('\n')
      .slice(0, -1)
      .map((line) => JSON.parse(line));
  await follower.until('to say safe', () => reports().at(-1).safe);
  const before = reports().length;
  return () => reports().slice(before);
}

let lastRestart: { node: Node; at: number } | undefined;

/** `restart` stands for the kubeadm command. */
export function onNode(t: Test, cluster: Cluster, node: Node, title: string, restart: () => Promise<unknown>) {
  return t.test(`${node.name} ${title}`, { timeout: 0 }, async (t) => {
    const [reports] = await Promise.all([followStatus(t, cluster), cluster.run(forCluster(cluster, ASK))]);
    const env = { NODE: node.name };
    if (lastRestart && lastRestart.node !== node) await sleep(Math.max(0, lastRestart.at + PAUSE_MS - Date.now()));
    await cluster.run(CORDON, { env });
    await restart();
    t.match(await cluster.run(TRY, { env }), 'PASSED');
    const { endpoint } = cluster.connect();
    const { status } = await endpoint.get(`/api/v1/namespaces/kube-system/pods/kube-apiserver-${node.name}`);
    lastRestart = { node, at: Date.parse(status.containerStatuses[0].state.running.startedAt) };
    await cluster.run(forCluster(cluster, UNCORDON), { env });

    const itIsAway = ({ hostname, health }) => hostname === node.name && !health.startsWith('healthy');
    t.ok(
      reports().some(({ safe, apiservers }) => !safe && apiservers.some(itIsAway)),
      'uvip status says not safe while its apiserver is away',
    );
    const wasOnlySlow = ({ problems }) => cluster.isEmulated && problems[0].includes('no answer within');
    t.same(
      reports().filter((report) => report.verdict === 'unknown' && !wasOnlySlow(report)),
      [],
      'and never loses the API',
    );
  });
}

/** `steps` may take any apiserver down, and no client may notice. */
export async function unnoticed(
  t: Test,
  cluster: Cluster,
  steps: (() => Promise<unknown>)[],
  { watches = true } = {},
): Promise<void> {
  const before = await containersOf(cluster, 'uvip');
  const traffic = new Traffic(cluster);
  await traffic.start({ watches });
  for (const step of steps) if (t.passing()) await step();
  await traffic.check(t);
  t.same(await containersOf(cluster, 'uvip'), before, "uvip's containers never restart");
}
