import { appendFileSync } from 'node:fs';
import { delimiter, dirname, join } from 'node:path';
import { DIST, kubernetesTool, OLD, startCommand, tool } from '../../testing/index.ts';

interface ShellOptions {
  /** A command that runs the shell, such as nsenter. */
  prefix?: string[];
  input?: unknown;
  env?: object;
  /** A file that gets the commands and all their output. */
  log?: string;
}

export const quoted = (text: string) => `'${text.replaceAll("'", `'\\''`)}'`;

/** A job that is left in the background would keep the output open, and the caller waiting. */
const END_JOBS = `trap 'kill $(jobs -p) 2>/dev/null || true' EXIT`;

/** Runs shell commands for at most 30 minutes, stopping at the first that fails. Gives the output, or throws. */
export async function shell(commands: string, { prefix = [], input, env, log }: ShellOptions = {}): Promise<string> {
  const started = new Date().toISOString();
  const bash = ['timeout', '--kill-after=5', '30m', 'bash', '-e', '-o', 'pipefail', '-c', `${END_JOBS}\n${commands}`];
  const { code, stdout, stderr } = await startCommand([...prefix, ...bash], { input, env }).done;
  if (log) appendFileSync(log, `--- ${started} to ${new Date().toISOString()}\n${commands}\n---\n${stdout}${stderr}`);
  if (code !== 0) throw new Error(`${commands.trim()}\nexited with ${code}:\n${(stdout + stderr).slice(-3000)}`);
  return stdout;
}

/** The command line of `uvip`. */
export const UVIP = [process.execPath, join(DIST, 'main.js')];

/** Like `shell`, with the commands that the guides ask an operator to have: `kubectl`, `helm` and `uvip`. */
export function operatorShell(commands: string, { env, ...options }: ShellOptions, uvip = UVIP): Promise<string> {
  const PATH = [dirname(kubernetesTool('kubectl', OLD)), dirname(tool('helm')), process.env.PATH].join(delimiter);
  return shell(`uvip() { ${uvip.map(quoted).join(' ')} "$@"; }\n${commands}`, { ...options, env: { PATH, ...env } });
}
