// The steps of docs/install.md and docs/reference/uninstall.md, and the renewal of certificates.
import { X509Certificate } from 'node:crypto';
import type { Test } from 'tap';
import { eventually, NEW, OLD, ROOT } from '../../testing/index.ts';
import { release } from '../../testing/tools.ts';
import { documented } from '../kubeadm/docs.ts';
import { containersOf, statusIs, uvipAnswers } from './checks.ts';
import { PATIENCE, type KubeadmCluster } from './cluster.ts';
import { ADDRESSES } from './network.ts';
import type { KubeadmNode } from './node.ts';
import { Traffic } from './traffic.ts';

const manual = (heading: string) => documented('install', heading);
const removal = (heading: string) => documented('reference/uninstall', heading);
const editor = (action: string) => ({
  env: { KUBE_EDITOR: `node ${ROOT}/testing/kubeadm/extra-args-editor.ts ${action}` },
});

const checkNode = (node: KubeadmNode) =>
  eventually(`uvip on ${node.name}`, () => node.run(manual('Check the node')), PATIENCE);

/** For each kind of address of a node that has the virtual IP. */
async function whereUvipAnswers(node: KubeadmNode): Promise<string[]> {
  const found: string[] = [];
  for (const address of [node.address, ADDRESSES.virtual, '127.0.0.1', '[::1]', '127.0.0.2']) {
    if (await uvipAnswers((commands) => node.run(commands), address)) found.push(address);
  }
  return found;
}

export async function init(t: Test, cluster: KubeadmCluster): Promise<void> {
  await cluster.init();
  await statusIs(t, cluster, false, ['cp1 - running none']);
}

export async function install(t: Test, cluster: KubeadmCluster): Promise<void> {
  const [node] = cluster.nodes;
  await cluster.run(manual('Install the chart'));
  await cluster.run(manual('Make the pod'));
  cluster.copy(node, 'uvip.yaml');
  await node.run(manual('Start the pod'));
  t.same(await whereUvipAnswers(node), [], 'uvip waits for the port, and the apiserver still has every address');

  await cluster.run(manual('Add the two flags'), editor('add'));
  await node.run(manual('Move the apiserver'));
  await checkNode(node);
  await cluster.ready(node);
  t.same(
    await whereUvipAnswers(node),
    [node.address, ADDRESSES.virtual, '127.0.0.1', '[::1]'],
    'uvip has every address but one',
  );
  t.match(await cluster.run('kubectl get pod uvip-cp1 --namespace kube-system'), /Running +0 /, 'without a restart');
  await statusIs(t, cluster, false, [`cp1 ${release(OLD)} healthy ready`]);
}

export async function join(t: Test, cluster: KubeadmCluster): Promise<void> {
  const { nodes } = cluster;
  for (const node of nodes.slice(1)) {
    await node.boot(nodes.length);
    cluster.copy(node, 'uvip.yaml');
    await node.run(manual('Join a control-plane node'));
    await cluster.join(node);
    await checkNode(node);
  }
  await statusIs(
    t,
    cluster,
    true,
    nodes.map(({ name }) => `${name} ${release(OLD)} healthy ready`),
  );

  await cluster.moveVirtualIp(nodes[1]);
  t.ok(
    await uvipAnswers((commands) => cluster.run(commands), ADDRESSES.virtual),
    'uvip answers on a virtual IP that comes later',
  );
  await cluster.moveVirtualIp(nodes[0]);
}

export async function renew(t: Test, cluster: KubeadmCluster): Promise<void> {
  const before = await containersOf(cluster, 'uvip');
  const traffic = new Traffic(cluster);
  await traffic.start();
  for (const node of cluster.nodes) {
    const onDisk = () => new X509Certificate(node.read('/etc/kubernetes/pki/apiserver.crt')).serialNumber;
    const old = onDisk();
    await node.run('kubeadm certs renew all');
    t.not(onDisk(), old, `kubeadm renews the certificates of ${node.name}`);
    const served = () => node.run(`openssl s_client -connect ${node.address}:6443 2>/dev/null </dev/null`);
    const isNew = async () => new X509Certificate(await served()).serialNumber === onDisk();
    t.ok(await eventually('the new certificate', isNew, PATIENCE), 'uvip serves the new one');
    const { validToDate } = new X509Certificate(node.read('/etc/kubernetes/pki/front-proxy-client.crt'));
    const loaded = new RegExp(
      `^uvip_certificate_expiry.*"-*proxy-client-cert-file".* ${validToDate.getTime() / 1000}$`,
      'm',
    );
    const isLoaded = async () => loaded.test(await node.run('curl --silent http://127.0.0.1:9643/metrics'));
    t.ok(await eventually('the new front-proxy pair', isLoaded, PATIENCE), 'has the new front-proxy pair');
    const whoami = `kubectl --kubeconfig /etc/kubernetes/admin.conf --server https://${node.address}:6443 auth whoami`;
    t.match(await node.run(whoami), /Username +kubernetes-admin/, 'and vouches for the renewed admin.conf');
  }
  await statusIs(
    t,
    cluster,
    true,
    cluster.nodes.map(({ name }) => `${name} ${release(NEW)} healthy ready`),
  );
  await traffic.check(t);
  t.same(await containersOf(cluster, 'uvip'), before, "uvip's containers never restart");
}

export async function replace(t: Test, cluster: KubeadmCluster): Promise<void> {
  const [node] = cluster.nodes;
  const [before] = await containersOf(cluster, 'uvip');
  await cluster.run(manual('Replace uvip'));
  cluster.copy(node, 'uvip.yaml', 'uvip-standby.yaml');

  const traffic = new Traffic(cluster);
  await traffic.start({ watches: false });
  await node.run(manual('Hand over'));
  await eventually(
    'the standby to stop',
    () => node.run('! curl --silent http://127.0.0.1:9644/livez && echo gone'),
    PATIENCE,
  );
  await traffic.check(t);
  t.not((await containersOf(cluster, 'uvip'))[0].containerID, before.containerID, 'a new uvip has taken over');
  await statusIs(
    t,
    cluster,
    true,
    cluster.nodes.map(({ name }) => `${name} ${release(NEW)} healthy ready`),
  );
}

export async function uninstall(t: Test, cluster: KubeadmCluster): Promise<void> {
  await cluster.run(removal('Remove the two flags'), editor('remove'));
  for (const node of cluster.nodes) {
    await cluster.moveVirtualIp(node);
    await node.run(removal('Remove the pod'));
    const gone = async () =>
      !(await cluster.run('kubectl get pods --namespace kube-system')).includes(`uvip-${node.name}`);
    await eventually(`uvip to leave ${node.name}`, gone, PATIENCE);
    await cluster.ready(node);
    t.same(await whereUvipAnswers(node), [], `the apiserver of ${node.name} has every address again`);
  }
  await cluster.run(removal('Clean up'));
  const kinds = 'pods,leases,secrets,crds,clusterroles,clusterrolebindings,roles,rolebindings,flowschemas';
  t.notMatch(await cluster.run(`kubectl get ${kinds} --all-namespaces --output name`), 'uvip', 'nothing is left');
  await statusIs(
    t,
    cluster,
    false,
    cluster.nodes.map(({ name }) => `${name} - running none`),
  );
}
