// No order of the install's steps, or of the removal's, loses a node's API for good. One node has no peer to lean on.
import t from 'tap';
import { eventually } from '../../testing/index.ts';
import { MANIFEST, MANIFESTS } from '../../testing/kubeadm/host.ts';
import { documented } from './docs.ts';
import { APISERVER_ALONE, SHARED, startNode } from './node.ts';

const ORDERS = [
  ['chart', 'pod', 'flags'],
  ['chart', 'flags', 'pod'],
  ['pod', 'chart', 'flags'],
  ['pod', 'flags', 'chart'],
  ['flags', 'chart', 'pod'],
  ['flags', 'pod', 'chart'],
];
const MOVED = ['127.0.0.2:6443 kube-apiserver'];
/** Stands in for another node's API, while this one has none. */
const BARE_APISERVER =
  'export HELM_KUBEAPISERVER=https://127.0.0.2:6443 HELM_KUBETLS_SERVER_NAME=kubernetes.default.svc';

const node = await startNode(t);
const { host, kubelet, step, init, manual } = node;

async function install(order: string[]): Promise<void> {
  let moving: Promise<string> | undefined;
  for (const [index, action] of order.entries()) {
    const done = (name: string) => order.indexOf(name) <= index;
    if (action === 'chart') {
      const away = done('flags') && !done('pod');
      await host.run(`${away ? BARE_APISERVER : ''}\n${documented('install', 'Install the chart')}`);
    } else if (action === 'pod') {
      await manual('install', 'Start the pod');
    } else {
      await node.addFlags();
      // It returns only once the node's API is back.
      moving = manual('install', 'Move the apiserver');
    }
    if (!done('flags')) await node.servedBy(APISERVER_ALONE);
    else if (done('pod')) await node.servedBy(SHARED);
    else {
      await eventually('the apiserver to move', async () => String(await node.listeners()) === String(MOVED));
      await eventually('it to be ready', () => host.run('curl -sSfk https://127.0.0.2:6443/readyz'));
    }
  }
  await moving;
}

step('a cluster starts without uvip', async (t) => {
  host.configure();
  for (const phase of ['certs all', 'kubeconfig all', 'control-plane all']) await init(phase);
  await node.register();
  await manual('install', 'Make the pod');
  t.same(await node.listeners(), APISERVER_ALONE);
});

for (const order of ORDERS) {
  step(`installed in the order ${order.join(', ')}, and removed`, async (t) => {
    const stock = host.read(MANIFEST);
    await install(order);
    t.equal(await node.ready(), 'ok\n');
    t.equal((await kubelet.pod('uvip')).runs.uvip.length, 1, 'uvip never crashed');

    await node.removeFlags();
    await manual('reference/uninstall', 'Remove the pod');
    await kubelet.gone('uvip');
    await node.servedBy(APISERVER_ALONE);
    await kubelet.mirrored('kube-apiserver');
    t.equal(host.read(MANIFEST), stock, "the manifest is kubeadm's own again");
    await manual('reference/uninstall', 'Clean up');
  });
}

step('kubeadm takes the flags away while uvip has the port', async (t) => {
  await install(ORDERS[0]);
  await node.removeFlags();
  await manual('install', 'Move the apiserver');
  await node.servedBy(APISERVER_ALONE);
  await t.rejects(manual('install', 'Check the node'), /waiting for the port/);
});

step('the pod is taken away while the apiserver has the flags', async (t) => {
  await node.addFlags();
  await manual('install', 'Move the apiserver');
  await node.servedBy(SHARED);
  await host.run(`rm ${MANIFESTS}/uvip.yaml`);
  await kubelet.gone('uvip');
  t.same(await node.listeners(), MOVED);
  await manual('reference/uninstall', 'Remove the pod');
  await t.resolves(node.servedBy(APISERVER_ALONE));
});
