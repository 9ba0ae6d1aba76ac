// The life of a kubeadm node with uvip, by the commands in the docs: a cold start, renewal, removal, installation on a
// running node, and an upgrade.
import { X509Certificate } from 'node:crypto';
import { readFileSync } from 'node:fs';
import t, { type Test } from 'tap';
import { eventually, needs, NEW, OLD, tool } from '../../testing/index.ts';
import { documented } from './docs.ts';
import { ADDRESS, Host, NODE, PATCH } from '../../testing/kubeadm/host.ts';
import { Kubelet } from '../../testing/kubeadm/kubelet.ts';

const CLUSTER = {
  apiServer: {
    extraArgs: [
      { name: 'feature-gates', value: 'StorageVersionAPI=true' },
      { name: 'runtime-config', value: 'internal.apiserver.k8s.io/v1alpha1=true' },
    ],
  },
};
const WIDGETS = {
  apiVersion: 'apiextensions.k8s.io/v1',
  kind: 'CustomResourceDefinition',
  metadata: { name: 'widgets.example.com' },
  spec: {
    group: 'example.com',
    scope: 'Cluster',
    names: { plural: 'widgets', kind: 'Widget' },
    versions: [{ name: 'v1', served: true, storage: true, schema: { openAPIV3Schema: { type: 'object' } } }],
  },
};

const { skip } = needs('ip', 'curl', 'openssl');
if (skip) {
  t.plan(0, skip);
  process.exit(0);
}

const host = await Host.start(t);
const kubelet = new Kubelet(host);

/** Each step builds on the one before. */
function step(name: string, body: (t: Test) => Promise<void>) {
  t.test(name, (subtest) => (t.passing() ? body(subtest) : Promise.reject(new Error('an earlier step failed'))));
}

const init = (phase: string) => host.run(`kubeadm init phase ${phase} --config /etc/kubeadm.yaml`);
const names = async (what: string) => (await host.run(`kubectl get ${what} --output name`)).split('\n').filter(Boolean);
const sidecarReady = () =>
  eventually('the sidecar to be ready', () => host.run(documented('install', 'Check the node')));
const whoAmI = () => host.run('kubectl auth whoami --output jsonpath={.status.userInfo.username}');
const containerNames = () => kubelet.pod.spec.containers.map(({ name }) => name);
const listeners = async () => (await host.run('ss -Hltn sport = :6443')).match(/\S+:6443/g)?.toSorted();

step('a new cluster starts through a sidecar that has no rights yet', async (t) => {
  host.configure(CLUSTER);
  host.spawn('etcd', [tool('etcd'), '--data-dir=/var/lib/etcd', '--unsafe-no-fsync', '--logger=zap']);
  await init('certs all');
  await init('kubeconfig all');
  await host.run(documented('install', 'Issue the kubeconfig'));
  await host.run(
    `uvip kubeadm-patch --image $IMAGE --advertise-address ${ADDRESS} -- --shutdown-delay-duration=0s >${PATCH}`,
  );
  await init('control-plane all');
  await kubelet.sync();

  t.same(await listeners(), ['127.0.0.1:6443', `${ADDRESS}:6443`]);
  t.equal(await host.run(`curl -sS --cacert /etc/kubernetes/pki/ca.crt https://${ADDRESS}:6443/livez`), 'ok');
  const annotations = { 'kubeadm.alpha.kubernetes.io/cri-socket': 'unix:///var/lib/no-runtime.sock' };
  const node = { apiVersion: 'v1', kind: 'Node', metadata: { name: NODE, annotations } };
  t.match(await host.run('kubectl --kubeconfig /etc/kubernetes/kubelet.conf create -f -', node), 'created');
  await init('upload-config kubeadm');
  await host.run(`kubectl create configmap kubelet-config --namespace kube-system \
    --from-literal=kubelet='{"apiVersion":"kubelet.config.k8s.io/v1beta1","kind":"KubeletConfiguration"}'`);
  t.equal(await whoAmI(), 'kubernetes-admin');

  await t.rejects(host.run(documented('install', 'Check the node')), /not ready/);
  for (const container of kubelet.pod.spec.containers) {
    const probes = Object.keys(container).filter((key) => key.endsWith('Probe'));
    t.ok(probes.length > 0, `${container.name} has probes`);
    for (const kind of probes) {
      await t.resolves(kubelet.probe(container, kind), `${kind} of ${container.name}`);
    }
  }
});

step('the chart makes it ready, with only its own files and no capabilities', async (t) => {
  await host.run(documented('install', 'Install the chart'));
  t.equal(await sidecarReady(), 'ok\n');
  await host.run('kubectl create -f -', WIDGETS);
  const widget = { apiVersion: 'example.com/v1', kind: 'Widget', metadata: { name: 'kept' } };
  t.match(await host.run('kubectl create -f -', widget), 'created');

  const { pid } = kubelet.containers.uvip;
  t.match(readFileSync(`/proc/${pid}/status`, 'utf8'), /^CapEff:\s+0+$/m);
  const keys = await host.run(`cd /proc/${pid}/root/etc/kubernetes; find . -name '*.key' -o -name '*.conf' | sort`);
  t.equal(keys, './pki/apiserver.key\n./pki/front-proxy-client.key\n./uvip/uvip.conf\n');
});

step('renewed certificates reach the running sidecar through its mounts', async (t) => {
  await host.run('kubeadm certs renew all --config /etc/kubeadm.yaml');
  await host.run(documented('install', 'Issue the kubeconfig'));
  for (const flag of ['tls-cert-file', 'proxy-client-cert-file', 'kubeconfig']) {
    await kubelet.containers.uvip.until(`to reload --${flag}`, () =>
      kubelet.containers.uvip.output().match(new RegExp(`"flag":"${flag}".*"reloaded`)),
    );
  }
  const served = await host.run(`openssl s_client -connect ${ADDRESS}:6443 | openssl x509`);
  const renewed = host.read('/etc/kubernetes/pki/apiserver.crt');
  t.equal(new X509Certificate(served).serialNumber, new X509Certificate(renewed).serialNumber);
  t.equal(await whoAmI(), 'kubernetes-admin');
});

step('removal gives the node back to the apiserver', async (t) => {
  const sidecar = kubelet.containers.uvip;
  await kubelet.during(host.run(documented('reference/uninstall', 'Remove the patch')));
  t.same(await sidecar.exited, { code: 0, signal: null });
  t.same(containerNames(), ['kube-apiserver']);
  t.same(await listeners(), ['*:6443']);
});

step("the clean-up removes uvip's objects, and no others", async (t) => {
  const everything = () => names('leases,crds,storageversions,clusterroles,flowschemas,widgets --all-namespaces');
  const before = await everything();
  await host.run(documented('reference/uninstall', 'Clean up'));
  await host.run(documented('reference/uninstall', 'StorageVersions'));
  const after = await everything();

  const isOurs = (name: string) => /uvip|^storageversion.*\/example\.com\.widgets$/.test(name);
  const kinds = new Set(before.filter(isOurs).map((name) => name.split('.')[0]));
  t.same([...kinds], ['lease', 'customresourcedefinition', 'storageversion', 'clusterrole', 'flowschema']);
  t.same(after.filter(isOurs), []);
  t.same(
    before.filter((name) => !isOurs(name) && !after.includes(name)),
    [],
  );
});

step('it is installed on a running node', async (t) => {
  for (const step of ['Install the chart', 'Issue the kubeconfig', 'Make the patch']) {
    await host.run(documented('install', step));
  }
  await host.run('mv kube-apiserver_uvip+json.yaml /etc/kubernetes/patches/');
  await kubelet.during(host.run(documented('install', 'Apply the patch')));
  t.same(containerNames(), ['kube-apiserver', 'uvip']);
  t.equal(await sidecarReady(), 'ok\n');
});

step(`the same patch carries it from ${OLD} to ${NEW}`, async (t) => {
  host.version = NEW;
  host.configure(CLUSTER);
  await init('upload-config kubeadm');
  await kubelet.during(host.run('kubeadm upgrade node phase control-plane --patches /etc/kubernetes/patches'));

  t.equal(await sidecarReady(), 'ok\n');
  t.same(await listeners(), ['127.0.0.1:6443', `${ADDRESS}:6443`]);
  t.match(JSON.parse(await host.run('kubectl get --raw /version')).gitVersion, `v${NEW}.`);
  t.same(await names('widgets'), ['widget.example.com/kept']);
});
