// Stands in for the kubelet, which needs a container runtime. It follows the folder of manifests, runs the apiserver's
// and uvip's static pods, and publishes the mirror pods that kubeadm waits for. It kills nothing for a failed probe.
import { createHash } from 'node:crypto';
import { globSync } from 'node:fs';
import { basename } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { parse } from 'yaml';
import { eventually } from '../index.ts';
import { ADDRESS, MANIFESTS, NODE, type Host } from './host.ts';
import { StaticPod } from './static-pod.ts';

export class Kubelet {
  readonly #host: Host;
  /** All by file name, without its extension. */
  readonly #pods = new Map<string, StaticPod>();
  readonly #wanted = new Map<string, string | undefined>();
  readonly #applied = new Map<string, string | undefined>();
  readonly #workers = new Map<string, Promise<void>>();
  readonly #mirrored = new WeakSet<StaticPod>();

  constructor(host: Host) {
    this.#host = host;
  }

  /** Runs until the host stops. */
  async run(): Promise<void> {
    let previous = new Map<string, string>();
    while (!this.#host.stopped) {
      const files = this.#read();
      for (const name of new Set([...files.keys(), ...this.#wanted.keys()])) {
        const text = files.get(name);
        // A file counts once two reads agree: it may be half written, and kubeadm moves the old one away first.
        if (text !== previous.get(name) || text === this.#wanted.get(name)) continue;
        this.#wanted.set(name, text);
        const earlier = this.#workers.get(name) ?? Promise.resolve();
        this.#workers.set(
          name,
          earlier.then(() => this.#replace(name, text)),
        );
      }
      previous = files;
      await sleep(100);
    }
  }

  /** The pod of the file as it is now, once that has replaced any earlier one. */
  pod(name: string): Promise<StaticPod> {
    return eventually(`the pod ${name}`, () => this.#isCurrent(name) && this.#pods.get(name));
  }

  /** Likewise, once the API has it too. */
  async mirrored(name: string): Promise<StaticPod> {
    const pod = await this.pod(name);
    await eventually(`the mirror pod of ${name}`, () => this.#mirrored.has(pod), { timeout: 180_000 });
    return pod;
  }

  async gone(name: string): Promise<void> {
    await eventually(`the pod ${name} to be gone`, () => this.#isCurrent(name) && !this.#pods.has(name));
  }

  #isCurrent(name: string): boolean {
    return this.#applied.get(name) === this.#read().get(name);
  }

  #read(): Map<string, string> {
    const files = new Map<string, string>();
    for (const file of globSync('*.yaml', { cwd: this.#host.path(MANIFESTS) })) {
      try {
        const text = this.#host.read(`${MANIFESTS}/${file}`);
        if (text !== '') files.set(basename(file, '.yaml'), text);
      } catch (error) {
        if (error.code !== 'ENOENT') throw error;
      }
    }
    return files;
  }

  async #replace(name: string, text: string | undefined): Promise<void> {
    await this.#pods.get(name)?.terminate();
    this.#pods.delete(name);
    if (text !== undefined) {
      const pod = new StaticPod(this.#host, parse(text, { version: '1.1' }));
      const taken = [...this.#pods.values()].flatMap(({ hostPorts }) => hostPorts);
      if (pod.hostPorts.some((port) => taken.includes(port))) throw new Error(`${name} is rejected: its port is taken`);
      this.#pods.set(name, pod);
      pod.start();
      void this.#mirror(pod, createHash('sha256').update(text).digest('hex'));
    }
    this.#applied.set(name, text);
  }

  /** This goes to the node's address, as a kubelet's does, and has the apiserver validate the pod. */
  async #mirror(pod: StaticPod, hash: string): Promise<void> {
    const mirror = structuredClone(pod.manifest);
    const name = `${mirror.metadata.name}-${NODE}`;
    const annotations = { 'kubernetes.io/config.hash': hash, 'kubernetes.io/config.mirror': hash };
    Object.assign(mirror.metadata, { name, annotations: { ...mirror.metadata.annotations, ...annotations } });
    mirror.spec.nodeName = NODE;
    const commands = `
      curl -sSfk https://${ADDRESS}:6443/readyz
      export KUBECONFIG=/etc/kubernetes/super-admin.conf
      kubectl delete pod ${name} --namespace kube-system --force --ignore-not-found
      kubectl create --validate=false --filename -
      kubectl patch pod ${name} --namespace kube-system --subresource status --patch '{"status":{"phase":"Running"}}'`;
    while (!pod.terminating && !this.#host.stopped && !this.#mirrored.has(pod)) {
      await this.#host.run(commands, mirror).then(
        () => this.#mirrored.add(pod),
        () => sleep(700),
      );
    }
  }
}
