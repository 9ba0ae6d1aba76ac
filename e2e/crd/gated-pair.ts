// An old and a new server behind their write gates, and a webhook that can stop any write inside them.
import { eventually, NEW, OLD, startCluster } from '../../testing/index.ts';
import { JSON_STORAGE, serverId } from '../../testing/workloads/crd-ledger.ts';
import { startWebhook } from '../../testing/stand-ins/webhook.ts';
import { confirmed, Widgets } from '../../testing/fixtures/widgets.ts';

/** Otherwise a CRD change through `a` would hop to `b`, whose sidecar would then be the one that makes it. */
export const NO_HOP = '--update-routing=local';
export const FLAGS = [NO_HOP, '--crd-barrier-timeout=60s', '--crd-write-timeout=1s'];
export const metric = async (node, name: string, labels?) => (await node.sidecar.metrics()).sum(name, labels);
export const isClosed = (node, { name }: Widgets) => metric(node, 'uvip_crd_gate_closed_age_seconds', { crd: name });
export const accepted = (node, widgets: Widgets, name: string) =>
  eventually('a write to be accepted', async () => (await widgets.apply(node.uvip, name)).status < 300);

export async function startGatedPair(t) {
  const cluster = await startCluster(t, {
    servers: [OLD, NEW].map((version) => ({ version, flags: [JSON_STORAGE] })),
    storageVersionApi: true,
    sidecar: { flags: FLAGS },
  });
  const [a, b] = cluster.nodes;
  const [idOfA, idOfB] = await Promise.all(cluster.nodes.map(serverId));
  const webhook = await startWebhook(t, cluster);
  await webhook.register();
  const bystander = new Widgets('bystander');
  confirmed(await bystander.install(a.uvip));

  const agreed = (widgets: Widgets, version: string) =>
    eventually(
      `both entries to show ${version}`,
      async () => (await widgets.published(a.direct)).entries.join() === `${version},${version}`,
    );

  return { cluster, a, b, idOfA, idOfB, webhook, bystander, agreed };
}
