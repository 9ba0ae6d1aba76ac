// Root file systems and files from Debian 13, which has both Docker and kind.
import { execFileSync } from 'node:child_process';
import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { DEBIAN_RELEASE, debianSource, downloadSource } from '../../scripts/debian.js';

export function run(program: string, args: string[]): void {
  execFileSync(program, args, { stdio: ['ignore', 2, 2] });
}

/** `target` is a folder, or the name of a tar file. `hooks` are mmdebstrap's, and run once the packages are installed. */
export function makeRoot(target: string, packages: string[], hooks: string[]): void {
  run('mmdebstrap', [
    '--quiet',
    '--variant=minbase',
    `--include=${packages.join()}`,
    ...hooks.map((hook) => `--customize-hook=${hook}`),
    // mmdebstrap copies these two from this machine.
    '--customize-hook=echo localhost >"$1/etc/hostname"; echo nameserver 127.0.0.1 >"$1/etc/resolv.conf"',
    DEBIAN_RELEASE,
    target,
    debianSource('deb'),
  ]);
}

/** Unpacks the upstream source of a package into the new folder `dir`, and gives the source's path. */
export async function unpackSource(name: string, dir: string): Promise<string> {
  const archive = await downloadSource(name, dir);
  const source = join(dir, 'source');
  mkdirSync(source);
  run('tar', ['--extract', `--file=${archive}`, `--directory=${source}`, '--strip-components=1']);
  return source;
}
