// Control-plane nodes that kubeadm sets up behind a virtual IP.
import { existsSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { parse, stringify } from 'yaml';
import { eventually, OLD } from '../../testing/index.ts';
import { release } from '../../testing/tools.ts';
import { Cluster, PATIENCE, type RunOptions } from '../steps/cluster.ts';
import { TOOLBOX_IMAGE, UVIP_IMAGE } from '../steps/images.ts';
import { ADDRESSES, createNetwork } from './network.ts';
import { KubeadmNode } from './node.ts';

/** They ask for cgroups to write, a say over swap, and CoreDNS, none of which a node here has. */
export const UNMET_CHECKS =
  '--ignore-preflight-errors=SystemVerification,Swap,CoreDNSUnsupportedPlugins,CoreDNSMigration';
/** The default is under /usr, which is read-only. */
const VOLUME_PLUGINS = '/var/lib/kubelet/volume-plugins';
const ADMIN_CONF = '/etc/kubernetes/admin.conf';

const CONFIGURATION = [
  { apiVersion: 'kubeadm.k8s.io/v1beta4', kind: 'InitConfiguration', nodeRegistration: { taints: [] } },
  {
    apiVersion: 'kubeadm.k8s.io/v1beta4',
    kind: 'ClusterConfiguration',
    kubernetesVersion: release(OLD),
    controlPlaneEndpoint: `${ADDRESSES.virtual}:6443`,
    networking: { serviceSubnet: ADDRESSES.services },
    dns: { disabled: true },
    controllerManager: { extraArgs: [{ name: 'flex-volume-plugin-dir', value: VOLUME_PLUGINS }] },
  },
  // The rest is what Kubernetes documents for a node in a user namespace, without cgroups of its own.
  {
    apiVersion: 'kubelet.config.k8s.io/v1beta1',
    kind: 'KubeletConfiguration',
    featureGates: { KubeletInUserNamespace: true },
    cgroupDriver: 'cgroupfs',
    cgroupsPerQOS: false,
    enforceNodeAllocatable: ['none'],
    failCgroupV1: false,
    failSwapOn: false,
    localStorageCapacityIsolation: false,
    // The disk and the memory are the whole machine's, and an image that is removed can't be pulled again.
    evictionHard: { 'memory.available': '0%' },
    imageGCHighThresholdPercent: 100,
    makeIPTablesUtilChains: false,
    resolvConf: '/etc/resolv.conf',
    volumePluginDir: VOLUME_PLUGINS,
  },
  {
    apiVersion: 'kubeproxy.config.k8s.io/v1alpha1',
    kind: 'KubeProxyConfiguration',
    conntrack: { maxPerCore: 0, tcpEstablishedTimeout: '0s', tcpCloseWaitTimeout: '0s' },
  },
];

export class KubeadmCluster extends Cluster {
  readonly nodes: KubeadmNode[];
  readonly addresses: string[];
  readonly isEmulated = false;
  readonly busyboxImage = TOOLBOX_IMAGE;

  constructor(dir: string, nodes: number) {
    super(dir);
    this.nodes = Array.from({ length: nodes }, (_, index) => new KubeadmNode(dir, index + 1));
    this.addresses = [...this.nodes.map(({ address }) => address), ADDRESSES.virtual];
  }

  /** Makes the network, and boots the nodes that an earlier run has left. */
  async start(): Promise<void> {
    createNetwork();
    const kept = this.nodes.filter((node) => node.exists);
    if (kept.length === 0) return;
    const booted = Date.now();
    for (const node of kept) await node.boot(this.nodes.length);
    await this.moveVirtualIp(kept[0]);
    // Until its kubelet reports, a pod's status is that of the last run.
    const { endpoint } = this.connect();
    const startedAgain = async () => {
      const { items } = await endpoint.get('/api/v1/namespaces/kube-system/pods?labelSelector=tier=control-plane');
      return items.every(({ status }) => Date.parse(status.containerStatuses[0].state.running.startedAt) > booted);
    };
    await eventually('the control plane to start again', startedAgain, PATIENCE);
    for (const node of kept) await this.ready(node);
  }

  async stop(): Promise<void> {
    await Promise.all(this.nodes.map((node) => node.powerOff()));
  }

  /** Powers the nodes off, and deletes their disks and all that the operator had of them. */
  async wipe(): Promise<void> {
    await this.stop();
    for (const folder of [this.home, ...this.nodes.map((node) => node.path('/'))]) {
      rmSync(folder, { recursive: true, force: true });
    }
    this.makeHome();
  }

  async bootFirst(): Promise<KubeadmNode> {
    const [first] = this.nodes;
    await first.boot(this.nodes.length);
    await this.moveVirtualIp(first);
    return first;
  }

  /** The first node must have booted. `settings` are added to the ClusterConfiguration. */
  async init(settings = {}): Promise<void> {
    const [first] = this.nodes;
    const documents = CONFIGURATION.map((each) =>
      each.kind === 'ClusterConfiguration' ? { ...each, ...settings } : each,
    );
    first.write('/root/kubeadm.yaml', documents.map((document) => stringify(document)).join('---\n'));
    await first.run(`kubeadm init --config kubeadm.yaml ${UNMET_CHECKS}`);
    await this.ready(first);
  }

  /** The node must have booted. */
  async join(node: KubeadmNode): Promise<void> {
    const [first] = this.nodes;
    const key = await first.run('kubeadm init phase upload-certs --upload-certs --config kubeadm.yaml | tail -n 1');
    const command = await first.run(`kubeadm token create --print-join-command --certificate-key ${key}`);
    await node.run(`${command.trim()} ${UNMET_CHECKS}`);
    await this.ready(node);
  }

  /** What keepalived and kube-vip do. */
  async moveVirtualIp(to: KubeadmNode): Promise<void> {
    const address = `${ADDRESSES.virtual}/32`;
    for (const node of this.nodes.filter(({ running }) => running)) await node.run(`ip address flush to ${address}`);
    await to.run(`ip address add ${address} dev eth0 && busybox arping -U -c 1 -I eth0 ${ADDRESSES.virtual}`);
  }

  /** Waits until the node answers on its own address, and it and its pods are Ready. */
  async ready(node: KubeadmNode): Promise<void> {
    const check = `
      export KUBECONFIG='${this.kubeconfig(node.address)}'
      kubectl get --raw /readyz
      kubectl wait --timeout=0 --for=condition=Ready node/${node.name}
      kubectl wait --timeout=0 --for=condition=Ready pods --namespace kube-system --all --field-selector spec.nodeName=${node.name}`;
    await eventually(`${node.name} to be ready`, () => this.run(check), PATIENCE);
  }

  /** The path of kubeadm's admin.conf, pointed at that address. The file exists once kubeadm has made the cluster. */
  kubeconfig(address = ADDRESSES.virtual): string {
    const path = join(this.home, `${address}.kubeconfig`);
    if (existsSync(path) || !existsSync(this.nodes[0].path(ADMIN_CONF))) return path;
    const config = parse(this.nodes[0].read(ADMIN_CONF));
    config.clusters[0].cluster.server = `https://${address}:6443`;
    writeFileSync(path, stringify(config), { mode: 0o600 });
    return path;
  }

  /** Copies files from the operator's home to that of a node's root. */
  copy(node: KubeadmNode, ...names: string[]): void {
    for (const name of names) node.write(`/root/${name}`, readFileSync(join(this.home, name), 'utf8'));
  }

  /** With the two variables that the install guide has its reader set. */
  override run(commands: string, { input, env }: RunOptions = {}): Promise<string> {
    return super.run(commands, { input, env: { IMAGE: UVIP_IMAGE, NODE: this.nodes[0].name, ...env } });
  }
}
