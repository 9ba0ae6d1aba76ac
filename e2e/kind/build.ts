// What --vm needs in place of a Docker engine and a registry: a machine's disk, and the images that kind would download.
import { copyFileSync, existsSync, mkdirSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { kubernetesTool, NEW, OLD } from '../../testing/index.ts';
import { release } from '../../testing/tools.ts';
import { archiveOf, buildImages, kubeadmImageNames, TOOLBOX_IMAGE } from '../steps/images.ts';
import { makeRoot, run, unpackSource } from './debian.ts';

const FILES = join(import.meta.dirname, 'files');
const SYSTEM = ['systemd', 'systemd-sysv', 'iproute2', 'iptables', 'kmod', 'procps'];
const HAPROXY_CONFIG = '/usr/local/etc/haproxy/haproxy.cfg';

/** A root file system, and the arguments with which `docker import` makes an image of it. */
export interface Import {
  file: string;
  name: string;
  changes: string[];
}

/** Makes the disk. It also puts in `out` the kernel for QEMU, and the programs `docker` and `kind` for the suite. */
function disk(work: string, out: string): void {
  const root = join(work, 'machine');
  const dropIns = '/etc/systemd/system/docker.service.d';
  makeRoot(
    root,
    [...SYSTEM, 'udev', 'linux-image-cloud-amd64', 'docker.io', 'docker-cli', 'kind'],
    [`mkdir "$1${dropIns}"`, `copy-in ${FILES}/docker.conf ${dropIns}`],
  );
  for (const name of ['vmlinuz', 'initrd.img']) copyFileSync(join(root, name), join(out, name));
  for (const name of ['docker', 'kind']) renameSync(join(root, 'usr/bin', name), join(out, 'bin', name));
  run('mkfs.ext4', ['-q', '-E', 'lazy_itable_init=0', '-d', root, join(out, 'disk.raw'), '30G']);
}

function nodeImage(dir: string, kind: string, out: string): Import {
  const file = join(out, 'node.tar');
  const newApiserver = kubeadmImageNames(NEW).filter((name) => name.includes('kube-apiserver'));
  const archives = [...kubeadmImageNames(OLD), ...newApiserver, TOOLBOX_IMAGE].map((name) => archiveOf(dir, name));
  const programs = ['kubeadm', 'kubelet', 'kubectl'].map((name) => kubernetesTool(name, OLD));
  makeRoot(
    file,
    [...SYSTEM, 'containerd', 'runc', 'containernetworking-plugins', 'conntrack', 'curl', 'jq'],
    [
      `sync-in ${kind}/images/base/files /`,
      `copy-in ${programs.join(' ')} /usr/bin`,
      'mkdir "$1/kind/images"',
      `copy-in ${archives.join(' ')} /kind/images`,
      `chroot "$1" bash -s ${release(OLD)} <${FILES}/node.sh`,
    ],
  );
  const changes = ['ENV container=docker', 'ENTRYPOINT ["/usr/local/bin/entrypoint", "/sbin/init"]'];
  return { file, name: `kindest/node:${release(OLD)}`, changes };
}

function balancerImage(kind: string, out: string): Import {
  const file = join(out, 'balancer.tar');
  makeRoot(
    file,
    ['haproxy', 'procps'],
    ['mkdir -p "$1/usr/local/etc/haproxy"', `upload ${kind}/images/haproxy/haproxy.cfg ${HAPROXY_CONFIG}`],
  );
  const constants = readFileSync(join(kind, 'pkg/cluster/internal/loadbalancer/const.go'), 'utf8');
  const entryPoint = JSON.stringify(['haproxy', '-W', '-db', '-f', HAPROXY_CONFIG]);
  return { file, name: /Image = "(.*)"/.exec(constants)![1], changes: [`ENTRYPOINT ${entryPoint}`] };
}

/** Makes `dir`/machine unless it is there. This needs Debian's mirror, so it runs before the suite loses its network. */
export async function buildMachine(dir: string): Promise<void> {
  buildImages(dir);
  const out = join(dir, 'machine');
  // This file is written last, so an interrupted build is never taken for a finished one.
  const list = join(out, 'imports.json');
  if (existsSync(list)) return;

  const work = join(dir, 'work');
  for (const folder of [out, work]) rmSync(folder, { recursive: true, force: true });
  mkdirSync(join(out, 'bin'), { recursive: true });
  const kind = await unpackSource('kind', join(work, 'kind'));
  disk(work, out);
  const imports = [nodeImage(dir, kind, out), balancerImage(kind, out)];
  rmSync(work, { recursive: true });
  writeFileSync(list, JSON.stringify(imports));
}
