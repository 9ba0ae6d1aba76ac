// The cluster of docs/kind.md, on this machine's Docker or on that of a virtual machine.
import { cpSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { asChild } from '../../testing/control-plane/daemon.ts';
import { ROOT } from '../../testing/index.ts';
import { Cluster, type Node, type RunOptions } from '../steps/cluster.ts';
import { archiveOf, TOOLBOX_IMAGE, UVIP_IMAGE } from '../steps/images.ts';
import { onKind } from '../steps/manual.ts';
import { quoted } from '../steps/shell.ts';
import type { Import } from './build.ts';
import { Machine, SLOWDOWN } from './machine.ts';

export class KindCluster extends Cluster {
  readonly isEmulated: boolean;
  readonly nodes: Node[] = ['uvip-control-plane', 'uvip-control-plane2'].map((name) => ({
    name,
    run: (commands) => this.run(`docker exec ${name} bash -e -o pipefail -c ${quoted(commands)}`),
  }));
  /** Two names of the balancer, so that traffic has a connection for each node. */
  readonly addresses = ['127.0.0.1', 'localhost'];
  readonly machine?: Machine;
  readonly busyboxImage: string;

  constructor(dir: string, { vm }: { vm: boolean }) {
    super(dir);
    this.isEmulated = vm;
    if (vm) {
      this.machine = new Machine(dir);
      // The commands judge a node by whether it renews its Lease in time, so their clock must be as slow as the nodes'.
      this.uvip.unshift('faketime', '-f', `+0 x${1 / SLOWDOWN}`, ...asChild([]));
    }
    this.busyboxImage = vm ? TOOLBOX_IMAGE : 'busybox:1.37';
    for (const name of ['cluster.yaml', 'load-image.conf']) {
      cpSync(join(ROOT, 'kind', name), join(this.home, 'kind', name));
    }
  }

  kubeconfig(): string {
    return join(this.home, 'kubeconfig');
  }

  override run(commands: string, { input, env }: RunOptions = {}): Promise<string> {
    const { machine } = this;
    if (!machine) return super.run(commands, { input, env });
    const engine = { DOCKER_HOST: machine.dockerHost, KIND_EXPERIMENTAL_PROVIDER: 'docker' };
    return super.run(`PATH=${quoted(machine.programs)}:$PATH\n${commands}`, { input, env: { ...engine, ...env } });
  }

  /** Gives the engine uvip's image and, in a virtual machine, also the images that kind would download. */
  async loadImages(): Promise<void> {
    if (!this.machine) {
      await this.run(`cd "$ROOT"\n${onKind('Build the image')[0]}`);
      return;
    }
    const imports: Import[] = JSON.parse(readFileSync(join(this.dir, 'machine/imports.json'), 'utf8'));
    const load = ({ file, name, changes }: Import) =>
      this.run(`docker import ${changes.map((each) => `--change ${quoted(each)}`).join(' ')} ${quoted(file)} ${name}`);
    await Promise.all([
      ...imports.map(load),
      this.run(`docker load <${quoted(archiveOf(this.dir, UVIP_IMAGE))} && docker tag ${UVIP_IMAGE} uvip:kind`),
    ]);
  }

  /** Copies the files that kind mounts into the virtual machine, where the engine looks for them. */
  async shareFiles(): Promise<void> {
    if (!this.machine) return;
    await this.run(`
      holder=$(docker create --volume "$PWD/kind:/shared" uvip:kind)
      docker cp kind/. "$holder:/shared"
      docker rm "$holder"`);
  }

  /** Makes the address in the kubeconfig lead to the balancer inside the virtual machine. */
  async shareBalancer(): Promise<void> {
    await this.machine?.publish(this.connect().endpoint.port);
  }
}
