// A base image made from this machine's own Node, so that the Dockerfile can be built without a registry.
import { execFileSync } from 'node:child_process';
import { cpSync, mkdirSync, realpathSync, symlinkSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { systemProgram } from '../../testing/index.ts';

/** What npm and the Dockerfile's build stage call. */
const BUILD_PROGRAMS = ['sh', 'env', 'find', 'chmod'];

function copyFile(from: string, to: string): void {
  mkdirSync(dirname(to), { recursive: true });
  cpSync(realpathSync(from), to);
}

/** Libraries keep their paths, which the program has built in, as /usr/local/bin/node would not find them otherwise. */
function copyProgram(root: string, program: string): void {
  const libraries = execFileSync('ldd', [program], { encoding: 'utf8' }).match(/\/\S+(?= \(0x)/g) ?? [];
  for (const file of [program, ...libraries]) copyFile(file, join(root, file));
  mkdirSync(join(root, 'bin'), { recursive: true });
  if (dirname(program) !== '/bin') symlinkSync(program, join(root, 'bin', basename(program)));
}

/** Fills `root` with Node alone: not even a shell. */
export function runtimeRoot(root: string): void {
  copyProgram(root, process.execPath);
}

export function buildRoot(root: string): void {
  runtimeRoot(root);
  for (const name of BUILD_PROGRAMS) copyProgram(root, realpathSync(dirname(systemProgram(name)!)) + `/${name}`);
  cpSync(join(dirname(process.execPath), '../lib/node_modules/npm'), join(root, 'npm'), { recursive: true });
  symlinkSync('/npm/bin/npm-cli.js', join(root, 'bin/npm'));
  mkdirSync(join(root, 'tmp'), { recursive: true });
}
