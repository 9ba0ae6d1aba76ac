// Fetches from Debian 13, whatever release this machine runs. apt keeps its lists in a folder of ours, so this needs no root.
import { mkdirSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { run } from './programs.js';

export const DEBIAN_RELEASE = 'trixie';
export const DEBIAN_KEYS = '/usr/share/keyrings/debian-archive-keyring.gpg';

/** A line of sources.list. `type` is `deb` or `deb-src`. */
export const debianSource = (type) =>
  `${type} [signed-by=${DEBIAN_KEYS}] http://deb.debian.org/debian ${DEBIAN_RELEASE} main`;

/** Runs an apt-get command in the new folder `dir`, and gives the path of the file whose name matches `pattern`. */
async function download(dir, type, command, pattern) {
  mkdirSync(join(dir, 'lists/partial'), { recursive: true });
  writeFileSync(join(dir, 'sources.list'), `${debianSource(type)}\n`);
  const settings = [
    `Dir::Etc::SourceList=${dir}/sources.list`,
    'Dir::Etc::SourceParts=-',
    `Dir::State::Lists=${dir}/lists`,
    `Dir::Cache=${dir}`,
    'Acquire::Languages=none',
  ];
  const options = ['-qq', ...settings.flatMap((setting) => ['-o', setting])];
  await run('apt-get', [...options, 'update']);
  await run('apt-get', [...options, ...command], { cwd: dir });
  const file = readdirSync(dir).find((name) => pattern.test(name));
  return join(dir, file);
}

export function downloadPackage(name, dir) {
  return download(dir, 'deb', ['download', `${name}/${DEBIAN_RELEASE}`], /\.deb$/);
}

/** Gives the archive that the package's own authors published. */
export function downloadSource(name, dir) {
  return download(dir, 'deb-src', ['source', '--download-only', name], /\.orig\.tar\.\w+$/);
}
