// Starts a cluster suite, and stops it before it can use up the machine.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { chmodSync, existsSync, mkdirSync, mkdtempSync, rmSync, statfsSync } from 'node:fs';
import { freemem, tmpdir } from 'node:os';
import { join } from 'node:path';
import { asChild } from '../../testing/control-plane/daemon.ts';
import { ETCD_3_5, systemProgram } from '../../testing/tools.ts';

const GIB = 2 ** 30;
/** What images.ts and the namespaces need: each program, and its Debian package. */
const PROGRAMS = { buildah: 'buildah', busybox: 'busybox-static', ip: 'iproute2', 'xtables-legacy-multi': 'iptables' };
// The shell stays as PID 1, to reap orphans.
const NAMESPACES = ['unshare', '--net', '--pid', '--mount-proc', '--kill-child', 'sh', '-c', '"$@"; exit', 'sh'];

function refuse(task: string, reason: string): never {
  console.error(`npm run ${task} needs ${reason}`);
  process.exit(1);
}

/** Exits unless this machine can build the images, and has these programs too. */
export function requirePrograms(task: string, more: Record<string, string>): void {
  const has = (name: string) => (name.startsWith('/') ? existsSync : systemProgram)(name);
  const missing = Object.entries({ ...PROGRAMS, ...more }).filter(([name]) => !has(name));
  if (missing.length > 0) refuse(task, `more programs: apt-get install ${missing.map(([, name]) => name).join(' ')}`);
  if (!existsSync(ETCD_3_5)) {
    refuse(task, "etcd 3.5 from Debian 13, and so Debian's keys: apt-get install debian-archive-keyring");
  }
  if (process.getuid!() !== 0) refuse(task, "root, to make the nodes' file systems and a network namespace.");
}

interface Launch {
  /** Without one, the suite gets a temporary folder, which is deleted if it passes. */
  dir?: string;
  /** In network and PID namespaces of its own, nothing that the suite starts can reach another machine or outlive it. */
  isolated: boolean;
  /** How many GiB must be free. */
  memory: number;
  disk: number;
  prepare?: (dir: string) => Promise<void>;
}

/** The suite gets this process's arguments, and its folder in UVIP_SUITE_DIR. */
export async function launch(task: string, suite: string, options: Launch): Promise<void> {
  process.umask(0o022);
  process.env.PATH += ':/usr/sbin:/sbin';
  const dir = options.dir ?? mkdtempSync(join(tmpdir(), `uvip-${task.replace(':', '-')}-`));
  mkdirSync(dir, { recursive: true });
  chmodSync(dir, 0o755);

  /** What there is less than this many GiB of. */
  function shortage(memory: number, disk: number): string | undefined {
    const { bavail, bsize } = statfsSync(dir);
    if (freemem() < memory * GIB) return `${memory} GiB of free memory`;
    return bavail * bsize < disk * GIB ? `${disk} GiB free in ${dir}` : undefined;
  }
  const lacking = shortage(options.memory, options.disk);
  if (lacking) refuse(task, `${lacking}.`);
  await options.prepare?.(dir);

  const command = [...(options.isolated ? NAMESPACES : []), process.execPath, suite, ...process.argv.slice(2)];
  const [program, ...args] = asChild(['nice', '-n', '5', ...command]);
  const env = { ...process.env, UVIP_SUITE_DIR: dir };
  const child = spawn(program, args, { stdio: ['ignore', 'inherit', 'inherit'], env });

  function stop(reason: string): void {
    console.error(`Stopping the suite: ${reason}.`);
    child.kill('SIGKILL');
  }
  for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, () => stop(signal));
  setTimeout(stop, 120 * 60_000, 'it has run for two hours').unref();
  const guard = setInterval(() => {
    const low = shortage(1, 2);
    if (low) stop(`there is less than ${low}`);
  }, 1000);

  const [code] = await once(child, 'close');
  // It would otherwise look at the folder after that has been removed.
  clearInterval(guard);
  if (code === 0 && !options.dir) rmSync(dir, { recursive: true, force: true, maxRetries: 5 });
  else console.error(`The nodes' files and logs are in ${dir}`);
  process.exitCode = code ?? 1;
}
