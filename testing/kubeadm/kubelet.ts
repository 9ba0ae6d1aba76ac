// Stands in for the kubelet, which needs a container runtime. It runs the apiserver's static pod as its manifest says,
// and publishes the mirror pods that kubeadm waits for.
import { createHash } from 'node:crypto';
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { parse } from 'yaml';
import { eventually, kubernetesTool, ROOT, type Daemon } from '../index.ts';
import { NODE, type Host } from './host.ts';

const COMPONENTS = ['kube-apiserver', 'kube-controller-manager', 'kube-scheduler'];

/** The image's ENTRYPOINT, with this checkout for its /app. */
function entrypoint(): string[] {
  const [, words] = /^ENTRYPOINT (.*)$/m.exec(readFileSync(join(ROOT, 'Dockerfile'), 'utf8')) ?? [];
  return JSON.parse(words).map((word: string) => word.replace(/^\/app/, ROOT));
}

/** The sidecar's command line, with nothing in /etc but its mounts, and with no capabilities. */
function confined(pod: any, { args, volumeMounts }: any): string[] {
  const mounts = volumeMounts.map(({ name, mountPath }) => {
    const { path, type } = pod.spec.volumes.find((volume) => volume.name === name).hostPath;
    const target = `/var/lib${mountPath}`;
    const create = type === 'File' ? `mkdir -p "$(dirname ${target})"; touch ${target}` : `mkdir -p ${target}`;
    return `${create}; mount --bind -o ro ${path} ${target}`;
  });
  const script = ['mount -t tmpfs tmpfs /var/lib', ...mounts, 'mount --rbind /var/lib/etc /etc', 'exec "$@"'];
  const unprivileged = ['setpriv', '--bounding-set=-all', '--inh-caps=-all', '--no-new-privs'];
  return ['unshare', '--mount', 'sh', '-ec', script.join('\n'), 'sh', ...unprivileged, ...entrypoint(), ...args];
}

export class Kubelet {
  /** The apiserver's pod that runs now, and its processes by container name. */
  pod: any;
  containers: Record<string, Daemon> = {};
  readonly #host: Host;
  readonly #manifests = new Map<string, string>();

  constructor(host: Host) {
    this.#host = host;
  }

  /** Follows the manifests while a kubeadm command runs. */
  async during(command: Promise<string>): Promise<string> {
    let ended = false;
    command.catch(() => {}).finally(() => (ended = true));
    while (!ended) {
      await this.sync();
      await sleep(100);
    }
    return command;
  }

  async sync(): Promise<void> {
    for (const component of COMPONENTS) {
      const path = `/etc/kubernetes/manifests/${component}.yaml`;
      // kubeadm moves the old file away before it moves the new one in.
      const text = existsSync(this.#host.path(path)) && this.#host.read(path);
      if (!text || text === this.#manifests.get(component)) continue;
      this.#manifests.set(component, text);
      if (component === 'kube-apiserver') await this.#replace(parse(text));
      await this.#mirror(parse(text), createHash('sha256').update(text).digest('hex'));
    }
  }

  /** Resolves if the probe passes. Like the kubelet's, it has no credentials and verifies no certificate. */
  async probe(container: any, kind: string): Promise<void> {
    const { scheme = 'HTTP', host, port, path } = container[kind].httpGet;
    const number = container.ports?.find(({ name }) => name === port)?.containerPort ?? port;
    await this.#host.run(`curl --silent --show-error --fail --insecure ${scheme}://${host}:${number}${path}`);
  }

  async #replace(pod: any): Promise<void> {
    await Promise.all((this.pod?.spec.containers ?? []).map((container) => this.#terminate(container)));
    this.pod = pod;
    this.containers = {};
    for (const container of pod.spec.containers) {
      const { name, image, command } = container;
      const [, version] = /:v(\d+\.\d+)/.exec(image) ?? [];
      const line = command ? [kubernetesTool(command[0], version), ...command.slice(1)] : confined(pod, container);
      this.containers[name] = this.#host.spawn(name, line);
    }
    for (const container of pod.spec.containers) {
      const kind = container.readinessProbe ? 'readinessProbe' : 'livenessProbe';
      await this.containers[container.name].until('to start', () => this.probe(container, kind).then(() => true));
    }
  }

  async #terminate({ name, lifecycle }: any): Promise<void> {
    // Sleeping on after the sidecar has gone would only cost time.
    const preStop = sleep((lifecycle?.preStop.sleep.seconds ?? 0) * 1000, undefined, { ref: false });
    if (lifecycle) await Promise.race([preStop, this.containers.uvip.exited]);
    await this.containers[name].stop('SIGTERM');
  }

  /** This goes to the node's address, as a kubelet's does, and has the apiserver validate the patched pod. */
  async #mirror(pod: any, hash: string): Promise<void> {
    const name = `${pod.metadata.name}-${NODE}`;
    Object.assign(pod.metadata, { name }).annotations ??= {};
    Object.assign(pod.metadata.annotations, { 'kubernetes.io/config.hash': hash, 'kubernetes.io/config.mirror': hash });
    pod.spec.nodeName = NODE;
    const commands = `
      export KUBECONFIG=/etc/kubernetes/super-admin.conf
      kubectl delete pod ${name} --namespace kube-system --force --ignore-not-found
      kubectl create --validate=false --filename -
      kubectl patch pod ${name} --namespace kube-system --subresource status --patch '{"status":{"phase":"Running"}}'`;
    await eventually(`the mirror pod ${name}`, () => this.#host.run(commands, pod), { interval: 500 });
  }
}
