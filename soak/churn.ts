// The soak's work. Each function does one round and leaves nothing open, so whatever stays in a sidecar is a leak.
import { once } from 'node:events';
import { connect } from 'node:net';
import { CONFIG_MAPS, CRDS, NAMESPACE, widgets } from '../testing/fixtures/faults.ts';
import { AGGREGATED } from '../testing/clients/answers.ts';
import { crdGone, eventually, SKEW, type Cluster, type Node } from '../testing/index.ts';

export type Churn = (cluster: Cluster, round: number) => Promise<void>;

const nodeFor = ({ nodes }: Cluster, round: number): Node => nodes[round % nodes.length];

/** Six watches, two of them over a hop on the old node. They are cancelled, or their connection is dropped. */
const watches: Churn = async (cluster, round) => {
  const { uvip } = nodeFor(cluster, round);
  const http2 = uvip.connect();
  try {
    const from = (await uvip.get(CONFIG_MAPS)).metadata.resourceVersion;
    const watch = (path: string, options = {}) => uvip.watch(`${path}?watch=1&resourceVersion=${from}`, options);
    const busy = await Promise.all([{}, { http2 }, { http2 }, { http2 }].map((options) => watch(CONFIG_MAPS, options)));
    const idle = await Promise.all([{}, { http2 }].map((options) => watch(SKEW.deviceClasses.path, options)));
    await uvip.create(CONFIG_MAPS, { metadata: { name: `round-${round}` } });
    await uvip.delete(`${CONFIG_MAPS}/round-${round}`);
    await eventually('both events', () => busy.every(({ events }) => events.length >= 2), { interval: 20 });
    for (const open of round % 3 === 0 ? [busy[0], idle[0]] : [...busy, ...idle]) open.close();
  } finally {
    http2.destroy();
  }
};

/** Four short connections: HTTP/1.1, HTTP/2, one that asks for a new unknown path, and one that never speaks. */
const connections: Churn = async (cluster, round) => {
  const { uvip } = nodeFor(cluster, round);
  await uvip.get(NAMESPACE, { fresh: true, as: cluster.users.adminToken });
  await uvip.get('/apis', { http2: true, headers: { accept: AGGREGATED } });
  const { status } = await uvip.request(`/apis/g${round}.example.com/v1/things`, { fresh: true });
  if (status !== 404) throw new Error(`an unknown path gave ${status}`);
  const silent = connect(uvip.port, uvip.host);
  await once(silent, 'connect');
  silent.resetAndDestroy();
};

/** A CRD of a new name is made, used, switched to another storage version, and deleted. */
const crds: Churn = async (cluster, round) => {
  const [one, other] = [nodeFor(cluster, round).uvip, nodeFor(cluster, round + 1).uvip];
  const api = widgets(`round-${round}.example.com`, ['v1', 'v2']);
  await one.create(CRDS, api.crd);
  await other.create(api.path, api.object('first'));
  await one.patch(api.crdPath, api.storing('v2'));
  await other.patch(`${api.path}/first`, { spec: { round } });
  await one.delete(api.crdPath);
  await crdGone(one, api.crdPath);
  // No garbage collector runs here.
  const published = `/apis/internal.apiserver.k8s.io/v1alpha1/storageversions/${api.crd.spec.group}.widgets`;
  await one.request(published, { method: 'DELETE' });
};

export const CHURNS = { watches, connections, crds };
