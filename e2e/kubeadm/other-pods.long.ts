// The pods that `uvip manifest` prints for other set-ups than kubeadm's defaults, each run beside a real apiserver.
import t from 'tap';
import { parse, stringify } from 'yaml';
import { ADDRESS, MANIFEST } from '../../testing/kubeadm/host.ts';
import { documented } from './docs.ts';
import { SHARED, startNode } from './node.ts';

const PKI = '/etc/kubernetes/pki';

const node = await startNode(t);
const { host, kubelet, step, init, manual, whoAmI } = node;

/** Runs the pod that is made from an edited copy of the apiserver's manifest. */
async function runPod(edit: (apiserver: any) => void, flags = ''): Promise<void> {
  const apiserver = parse(host.read(MANIFEST));
  edit(apiserver);
  await host.run(`uvip manifest --image $IMAGE --manifest - ${flags} >uvip.yaml`, `${stringify(apiserver)}---\n`);
  await manual('install', 'Join a control-plane node');
  await kubelet.mirrored('uvip');
  await node.ready();
}

const withFlag = (flag: string) => (apiserver: any) => apiserver.spec.containers[0].command.push(flag);
const lease = () => host.run('kubectl get leases --namespace kube-system --selector uvip.io/sidecar --output yaml');

step('a cluster starts', async (t) => {
  host.configure(parse(documented('install', 'Add the two flags', 'yaml')));
  await manual('install', 'Start a new cluster');
  await manual('install', 'Join a control-plane node');
  for (const phase of ['certs all', 'kubeconfig all', 'control-plane all']) await init(phase);
  await node.register();
  await manual('install', 'Install the chart');
  t.equal(await node.ready(), 'ok\n');
});

step('with --advertise-address, peers are given that one', async (t) => {
  await host.run('ip address add 192.0.2.20/24 dev eth0');
  await runPod(() => {}, '--advertise-address 192.0.2.20');
  t.match(await lease(), '192.0.2.20:6443');
});

step("another installer's manifest gives a pod that advertises the kubelet's address", async (t) => {
  await runPod((apiserver) => delete apiserver.metadata.annotations);
  t.match(await lease(), `${ADDRESS}:6443`);
  t.same(await node.listeners(), SHARED);
});

step('an apiserver that bound one address gives a pod for that address', async (t) => {
  await runPod(withFlag(`--bind-address=${ADDRESS}`), `--bind-address ${ADDRESS}`);
  t.same(await node.listeners(), ['127.0.0.2:6443 kube-apiserver', `${ADDRESS}:6443 uvip`]);
  t.equal(await whoAmI(), 'kubernetes-admin');
});

step("the apiserver's curves hold at uvip", async (t) => {
  await runPod(withFlag('--tls-curve-preferences=23,24'));
  const handshake = (group: string) => host.run(`openssl s_client -connect ${ADDRESS}:6443 -groups ${group}`);
  await t.resolves(handshake('P-256'));
  await t.rejects(handshake('X25519'), /handshake failure/);
});

step("a CA that isn't the clients' verifies the apiserver", async (t) => {
  await host.run(`cat ${PKI}/ca.crt >${PKI}/clients.crt`);
  await runPod(withFlag(`--client-ca-file=${PKI}/clients.crt`), `-- --apiserver-ca-file=${PKI}/ca.crt`);
  t.equal(await whoAmI(), 'kubernetes-admin');
});
