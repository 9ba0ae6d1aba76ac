// How much of an old controller manager's and scheduler's traffic --update-routing sends to the first upgraded server.
// It counts requests in the audit logs, which would slow the other parts, so it has a control plane of its own.
import { setTimeout as sleep } from 'node:timers/promises';
import { COMPONENTS, withComponents } from '../testing/control-plane/components.ts';
import { CONTAINER } from '../testing/fixtures/version-skew.ts';
import { Cluster, eventually, NEW, OLD, type ClusterOptions, type Endpoint, type Node } from '../testing/index.ts';
import { withKubelets } from '../testing/stand-ins/kubelets.ts';
import type { FULL } from './stage.ts';

type Size = (typeof FULL)['writeShare'];

interface Period {
  name: string;
  from: number;
  to: number;
}

const MODES = ['auto', 'newest'];
const NODES = ['n1', 'n2', 'n3', 'n4', 'n5'];
/** This long with nothing but Lease renewals means that the controllers have finished their work. */
const QUIET_MS = 3000;

/** Creates Deployments, doubles them, rolls out another image and scales them to nothing, each step to its end. */
async function deploy(api: Endpoint, namespace: string, { deployments, replicas }: Omit<Size, 'idleSeconds'>) {
  const path = `/apis/apps/v1/namespaces/${namespace}/deployments`;
  const names = Array.from({ length: deployments }, (_, index) => `app-${index}`);
  const isDone = ({ metadata, spec, status }) =>
    status.observedGeneration === metadata.generation &&
    [status.replicas, status.updatedReplicas, status.availableReplicas].every((count = 0) => count === spec.replicas);
  const step = async (change: (name: string) => Promise<unknown>) => {
    await Promise.all(names.map(change));
    await eventually('the Deployments to be done', async () => (await api.get(path)).items.every(isDone));
  };
  const patch = (spec: object) => step((name) => api.patch(`${path}/${name}`, { spec }));

  await api.create('/api/v1/namespaces', { metadata: { name: namespace } });
  await step((name) => {
    const labels = { app: name };
    const template = { metadata: { labels }, spec: { containers: [CONTAINER] } };
    return api.create(path, { metadata: { name }, spec: { replicas, selector: { matchLabels: labels }, template } });
  });
  await patch({ replicas: 2 * replicas });
  await patch({ template: { spec: { containers: [{ ...CONTAINER, image: `${CONTAINER.image}:2` }] } } });
  await patch({ replicas: 0 });
}

/** One event for each request that a component began in that time. A watch is logged at its start and at its end. */
function requests({ apiserver }: Node, component: string, from: number, to = Infinity): any[] {
  const events = apiserver.auditEvents().filter(({ userAgent, requestReceivedTimestamp }) => {
    const at = Date.parse(requestReceivedTimestamp);
    return userAgent?.startsWith(`${component}/`) && at >= from && at < to;
  });
  return [...new Map(events.map((event) => [event.auditID, event])).values()];
}

async function quiet({ nodes }: Cluster): Promise<void> {
  const isQuiet = () =>
    nodes
      .flatMap((node) => COMPONENTS.flatMap((component) => requests(node, component, Date.now() - QUIET_MS)))
      .every(({ objectRef }) => objectRef?.resource === 'leases');
  await eventually('the controllers to be quiet', isQuiet, { interval: 1000 });
}

async function period(name: string, during: () => Promise<unknown>): Promise<Period> {
  const from = Date.now();
  await during();
  return { name, from, to: Date.now() };
}

function commonest(events: any[]): string {
  const kinds = Map.groupBy(events, ({ verb, objectRef, requestURI }) =>
    objectRef ? `${verb} ${[objectRef.resource, objectRef.subresource].filter(Boolean).join('/')}` : requestURI,
  );
  const sorted = [...kinds].sort(([, a], [, b]) => b.length - a.length);
  return sorted.map(([kind, { length }]) => `${length} ${kind}`).join(', ') || 'nothing';
}

async function measure(cluster: Cluster, mode: string, size: Size): Promise<string[]> {
  const [old, upgraded] = cluster.nodes;
  await old.sidecar.restart({ flags: [`--update-routing=${mode}`] });
  await cluster.converged();
  const periods = await withComponents(cluster, old.uvip, OLD, async () => {
    // Once a rollout has worked, both lead and have filled their caches.
    await deploy(upgraded.direct, `${mode}-warm-up`, { deployments: 1, replicas: 1 });
    await quiet(cluster);
    return [
      await period('idle', () => sleep(size.idleSeconds * 1000)),
      await period('rollouts', () => deploy(upgraded.direct, mode, size)),
    ];
  });

  return periods.flatMap(({ name, from, to }) =>
    COMPONENTS.map((component) => {
      const [stayed, moved] = [old, upgraded].map((node) => requests(node, component, from, to));
      console.error(`${mode}, ${name}, ${component}\n  ${OLD}: ${commonest(stayed)}\n  ${NEW}: ${commonest(moved)}`);
      const all = stayed.length + moved.length;
      const share = all > 0 ? `${Math.round((100 * moved.length) / all)}%` : '';
      const cells = [mode, `${name}, ${Math.round((to - from) / 1000)} s`, component, all, moved.length, share];
      return `| ${cells.join(' | ')} |`;
    }),
  );
}

/** Gives a Markdown table. */
export async function writeShare(size: Size, sidecar: ClusterOptions['sidecar']): Promise<string> {
  const cluster = await Cluster.create({ servers: [{ version: OLD }, { version: NEW }], audit: true, sidecar });
  const lines = [
    `| --update-routing | load | client | requests | to ${NEW} | share |`,
    '| --- | --- | --- | --: | --: | --: |',
  ];
  try {
    await cluster.start();
    await withKubelets(cluster.nodes[1].direct, NODES, async () => {
      for (const mode of MODES) lines.push(...(await measure(cluster, mode, size)));
    });
  } catch (error) {
    console.error(cluster.report());
    await cluster.stop({ keepLogs: true });
    throw error;
  }
  await cluster.stop();
  return lines.join('\n');
}
