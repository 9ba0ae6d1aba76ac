// A control-plane node without a machine: namespaces with a hostname, an /etc and addresses of their own.
import { copyFileSync, existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { delimiter, dirname, join } from 'node:path';
import type { Test } from 'tap';
import { stringify } from 'yaml';
import { Daemon, kubernetesTool, OLD, ROOT, startCommand, tool } from '../index.ts';

export const NODE = 'cp1';
/** From the range for documentation. The namespace has no link to anywhere else. */
export const ADDRESS = '192.0.2.10';
export const IMAGE = 'registry.invalid/uvip:test';
export const PATCH = '/etc/kubernetes/patches/kube-apiserver_uvip+json.yaml';
export const MANIFESTS = '/etc/kubernetes/manifests';
export const MANIFEST = `${MANIFESTS}/kube-apiserver.yaml`;

// kubeadm takes a node's address from the interface that has the default route, and won't take loopback.
const SET_UP = `
  hostname ${NODE}
  ip link set lo up
  ip link add eth0 type veth peer name unused
  ip link set eth0 up
  ip link set unused up
  ip address add ${ADDRESS}/24 dev eth0
  ip route add default via ${ADDRESS} dev eth0
  mount --bind "$0/etc" /etc
  mount -t tmpfs tmpfs /var/lib
  echo ready
  exec sleep infinity`;

const SYSTEM_PATH = [process.env.PATH, '/usr/sbin', '/sbin'].join(delimiter);

export class Host {
  readonly dir = mkdtempSync(join(tmpdir(), 'uvip-kubeadm-'));
  /** The minor version of the kubeadm and kubectl that are installed. */
  version = OLD;
  readonly #holder = new Daemon('namespaces', join(this.dir, 'namespaces.log'));
  readonly #daemons = [this.#holder];
  /** Set once the test is over. */
  stopped = false;

  /** A host that lives as long as the test. */
  static async start(t: Test): Promise<Host> {
    const host = new Host();
    t.teardown(() => host.#stop(t.passing()));
    mkdirSync(host.path('/etc/kubernetes/patches'), { recursive: true });
    for (const file of ['/etc/passwd', '/etc/group', '/etc/ld.so.cache'].filter((path) => existsSync(path))) {
      copyFileSync(file, host.path(file));
    }
    host.write('/etc/hosts', '127.0.0.1 localhost\n');
    host.write('/bin/uvip', `#!/bin/sh\nexec '${process.execPath}' '${join(ROOT, 'dist/main.js')}' "$@"\n`, 0o755);
    const namespaces = ['unshare', '-Ur', '--net', '--mount', '--uts'];
    host.#holder.spawn([...namespaces, 'sh', '-ec', SET_UP, host.dir], { env: { PATH: SYSTEM_PATH } });
    await host.#holder.until('to be set up', () => host.#holder.output().includes('ready'));
    return host;
  }

  /** Where a file of the node is, seen from outside. */
  path(path: string): string {
    return join(this.dir, path);
  }

  read(path: string): string {
    return readFileSync(this.path(path), 'utf8');
  }

  write(path: string, content: string, mode = 0o600): void {
    mkdirSync(dirname(this.path(path)), { recursive: true });
    writeFileSync(this.path(path), content, { mode });
  }

  /** Writes /etc/kubeadm.yaml, which names the folder of patches, with further fields of the ClusterConfiguration. */
  configure(cluster: object = {}, localAPIEndpoint: object = { advertiseAddress: ADDRESS }): void {
    const apiVersion = 'kubeadm.k8s.io/v1beta4';
    const nodeRegistration = { name: NODE, criSocket: 'unix:///var/lib/no-runtime.sock' };
    const defaults = {
      kubernetesVersion: `v${this.version}.0`,
      encryptionAlgorithm: 'ECDSA-P256',
      etcd: { external: { endpoints: ['http://127.0.0.1:2379'] } },
    };
    const documents = [
      {
        apiVersion,
        kind: 'InitConfiguration',
        localAPIEndpoint,
        nodeRegistration,
        patches: { directory: dirname(PATCH) },
      },
      { apiVersion, kind: 'ClusterConfiguration', ...defaults, ...cluster },
    ];
    this.write('/etc/kubeadm.yaml', documents.map((document) => stringify(document)).join('---\n'));
  }

  /** Runs shell commands as the node's root, in a folder that has the chart. Gives the output, or throws. */
  async run(commands: string, input?: unknown): Promise<string> {
    const script = `cd "$HOME"; [ -e charts ] || ln -s '${ROOT}/charts' .\n${commands}`;
    const command = this.#enter(['bash', '-e', '-o', 'pipefail', '-c', script]);
    const { code, stdout, stderr } = await startCommand(command, { input }).done;
    if (code !== 0) throw new Error(`${commands.trim()}\nexited with ${code}: ${stderr}${stdout}`);
    return stdout;
  }

  spawn(name: string, command: string[]): Daemon {
    const daemon = new Daemon(name, join(this.dir, `${name}-${this.#daemons.length}.log`));
    this.#daemons.push(daemon);
    daemon.spawn(this.#enter(command));
    return daemon;
  }

  #enter(command: string[]): string[] {
    const programs = [kubernetesTool('kubeadm', this.version), tool('helm'), process.execPath].map(dirname);
    const variables = {
      PATH: [this.path('/bin'), ...programs, SYSTEM_PATH].join(delimiter),
      HOME: this.dir,
      KUBECONFIG: '/etc/kubernetes/admin.conf',
      NODE,
      IMAGE,
    };
    const namespaces = [`--target=${this.#holder.pid}`, '--user', '--net', '--mount', '--uts'];
    const environment = ['env', '-i', ...Object.entries(variables).map(([name, value]) => `${name}=${value}`)];
    // Entering a user namespace can clear the signal that ties a process to the test.
    const tied = ['setpriv', '--pdeathsig', 'KILL'];
    return ['nsenter', ...namespaces, '--preserve-credentials', ...environment, ...tied, ...command];
  }

  async #stop(passed: boolean): Promise<void> {
    this.stopped = true;
    await Promise.all(this.#daemons.map((daemon) => daemon.stop()));
    if (passed) return rmSync(this.dir, { recursive: true, force: true });
    for (const daemon of this.#daemons.slice(-4)) console.error(`--- ${daemon.name}\n${daemon.tail(8)}`);
    console.error(`The node's files and logs are in ${this.dir}`);
  }
}
