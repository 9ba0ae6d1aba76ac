// docs/kind.md, from top to bottom.
import type { Test } from 'tap';
import { Metrics } from '../../testing/clients/metrics.ts';
import { NEW, OLD } from '../../testing/index.ts';
import { release } from '../../testing/tools.ts';
import { allHealthy, statusIs } from '../steps/checks.ts';
import { onKind } from '../steps/manual.ts';
import { behavesAsOneServer } from '../steps/mixed.ts';
import { onNode, unnoticed } from '../steps/routine.ts';
import type { KindCluster } from './cluster.ts';

export async function images(t: Test, cluster: KindCluster): Promise<void> {
  await cluster.loadImages();
  t.match(await cluster.run('docker run --rm --network none uvip:kind --help'), 'Usage');
}

export async function create(t: Test, cluster: KindCluster): Promise<void> {
  // --retain leaves the nodes of a failed cluster, for their logs.
  const [files, nodes, chart] = onKind('Create the cluster')[0].split(/^(kind create .*)$/m);
  await cluster.run(files);
  await cluster.shareFiles();
  await cluster.run(`${nodes} --retain`);
  await cluster.shareBalancer();
  await cluster.run(chart);
  await allHealthy(t, cluster, OLD);
}

/** The page's command stands where the upgrade guide's routine has kubeadm's. */
function changeSecondNode(t: Test, cluster: KindCluster, title: string, heading: string): Promise<void> {
  // The page pipes `uvip status` into grep, and `uvip status` exits with 3 while the routine has the node cordoned.
  const restart = () => cluster.run(`set +o pipefail\n${onKind(heading)[0]}`);
  const change = () => onNode(t, cluster, cluster.nodes[1], title, restart);
  // kind's balancer cuts a connection that has been silent for 50 s, as a quiet watch is.
  return unnoticed(t, cluster, [change], { watches: false });
}

export async function upgrade(t: Test, cluster: KindCluster): Promise<void> {
  await changeSecondNode(t, cluster, 'gets the next release', 'Upgrade one node');
  const rows = [OLD, NEW].map((version, index) => `${cluster.nodes[index].name} ${release(version)} healthy ready`);
  await statusIs(t, cluster, true, rows);
}

export async function mixed(t: Test, cluster: KindCluster): Promise<void> {
  const [throughUvip, directly] = onKind('See the difference');
  t.equal((await cluster.run(throughUvip)).match(/"DeviceClassList"/g)?.length, 4, 'every call succeeds');
  await t.rejects(cluster.run(directly), /NotFound/, 'and without uvip, the old apiserver says 404');

  const forwarded = async () => {
    const metrics = new Metrics(await cluster.nodes[0].run('curl --silent http://127.0.0.1:9643/metrics'));
    return metrics.sum('uvip_requests_total', { route: 'peer', reason: 'peer-only', code: '200' });
  };
  const before = await forwarded();
  const kubeconfig = cluster.kubeconfig();
  await behavesAsOneServer(t, cluster, { old: { version: OLD, kubeconfig }, upgraded: { version: NEW, kubeconfig } });
  t.ok((await forwarded()) > before, 'the balancer did send requests for the new APIs to the old node');
}

export async function rollback(t: Test, cluster: KindCluster): Promise<void> {
  await changeSecondNode(t, cluster, 'goes back', 'Go back');
  await allHealthy(t, cluster, OLD);
}

export async function remove(t: Test, cluster: KindCluster): Promise<void> {
  await cluster.run(onKind('Delete the cluster')[0]);
  t.notMatch(await cluster.run('kind get clusters'), /^uvip$/m);
}
