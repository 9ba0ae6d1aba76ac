// The life of a kubeadm node with uvip as a patch, by the commands in the manual: a cold start with the patch that
// uvip 0.1 printed, renewal, today's patch with an upgrade, and the move to a pod of its own.
import { readFileSync } from 'node:fs';
import t from 'tap';
import { NEW, OLD, tool } from '../../testing/index.ts';
import { ADDRESS, PATCH } from '../../testing/kubeadm/host.ts';
import { documented } from './docs.ts';
import { SHARED, startNode } from './node.ts';

const PAGE = 'reference/kubeadm';
const PATCHED = ['127.0.0.1:6443 kube-apiserver', `${ADDRESS}:6443 uvip`];
/** In the host's own network, where nothing has it. */
const OTHER_APISERVER = '192.0.2.11';

const node = await startNode(t);
const { host, kubelet, step, init, manual, whoAmI } = node;

step("a new cluster starts with uvip 0.1's patch", async (t) => {
  host.configure();
  await init('certs all');
  await init('kubeconfig all');
  await manual(PAGE, 'Issue the kubeconfig');
  host.write(PATCH, readFileSync(new URL('patch-0.1.yaml', import.meta.url), 'utf8'));
  await init('control-plane all');
  await node.register();
  t.same(await node.listeners(), PATCHED);

  const pod = await kubelet.pod('kube-apiserver');
  for (const container of pod.manifest.spec.containers) {
    const probes = Object.keys(container).filter((key) => key.endsWith('Probe'));
    t.ok(probes.length > 0, `${container.name} has probes`);
    for (const kind of probes) await t.resolves(pod.probe(kind, container), `${kind} of ${container.name}`);
  }
  await manual('install', 'Install the chart');
  t.equal(await node.ready(), 'ok\n');
});

step(`today's patch takes its place, from ${OLD} to ${NEW}`, async (t) => {
  await host.run(
    documented(PAGE, 'Make the patch').replace(
      ' >',
      ' -- --shutdown-delay-duration=3s --shutdown-watch-termination-grace-period=0 >',
    ),
  );
  await host.run('mv kube-apiserver_uvip+json.yaml /etc/kubernetes/patches/');
  host.version = NEW;
  host.configure();
  await init('upload-config kubeadm');
  await manual(PAGE, 'Apply the patch');

  t.equal(await node.ready(), 'ok\n');
  t.same(await node.listeners(), PATCHED);
  t.match(JSON.parse(await host.run('kubectl get --raw /version')).gitVersion, `v${NEW}.`);
  const { pid } = (await kubelet.pod('kube-apiserver')).process('uvip');
  t.same(await node.secretsOf(pid), ['./pki/apiserver.key', './pki/front-proxy-client.key', './uvip/uvip.conf']);
});

step('renewed certificates reach the running sidecar through its mounts', async (t) => {
  const uvip = (await kubelet.pod('kube-apiserver')).process('uvip');
  await host.run('kubeadm certs renew all --config /etc/kubeadm.yaml');
  await manual(PAGE, 'Issue the kubeconfig');
  for (const flag of ['tls-cert-file', 'proxy-client-cert-file', 'kubeconfig']) {
    await uvip.until(`to reload --${flag}`, () => uvip.output().match(new RegExp(`"flag":"${flag}".*"reloaded`)));
  }
  t.ok(await node.servesTheCertificateOnDisk());
  t.equal(await whoAmI(), 'kubernetes-admin');
});

step('the node moves to the static pod, and leaves the kubernetes Service before its sidecar stops', async (t) => {
  await manual('install', 'Make the pod');
  await manual('install', 'Start the pod');
  await node.addFlags();

  // The last apiserver never leaves the Service, so etcd gets the lease of a second.
  const etcdctl = `ETCDCTL_API=3 ${tool('etcd')}ctl`;
  await host.run(`${etcdctl} get --print-value-only /registry/masterleases/${ADDRESS} | head -c -1 |
    LC_ALL=C sed s/${ADDRESS}/${OTHER_APISERVER}/ | ${etcdctl} put /registry/masterleases/${OTHER_APISERVER}`);
  const slices = '/apis/discovery.k8s.io/v1/namespaces/default/endpointslices?watch=1&resourceVersion=0';
  const watch = host.spawn('watch', ['kubectl', 'get', '--raw', slices]);
  await watch.until('to open', () => watch.output().includes(ADDRESS));

  const sidecar = (await kubelet.pod('kube-apiserver')).process('uvip');
  await manual('reference/uninstall', 'Remove the patch');
  t.same(await sidecar.exited, { code: 0, signal: null });
  await watch.exited;
  const events = watch
    .output()
    .split('\n')
    .filter((line) => line.startsWith('{'));
  const lastSeen = JSON.parse(events.at(-1)).object.endpoints.flatMap(({ addresses }) => addresses);
  t.same(lastSeen, [OTHER_APISERVER], 'a watch through the old sidecar saw it leave');

  t.equal(await node.ready(), 'ok\n');
  t.same(await node.listeners(), SHARED);
  t.same(Object.keys((await kubelet.pod('kube-apiserver')).runs), ['kube-apiserver']);
});
