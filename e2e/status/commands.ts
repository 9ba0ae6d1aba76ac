import { join } from 'node:path';
import { DIST, eventually, startCommand } from '../../testing/index.ts';
import { runUvip } from '../../testing/programs/uvip.ts';

export async function status(kubeconfig: string, ...args: string[]) {
  const result = await runUvip(kubeconfig, ['status', ...args]);
  return { ...result, json: args.includes('json') && result.stdout ? JSON.parse(result.stdout) : undefined };
}

/** Starts `uvip status --watch`. `next` waits for output that comes after the last that it gave. */
export function watch(t, kubeconfig: string, output: 'text' | 'json') {
  const command = [process.execPath, join(DIST, 'main.js'), 'status', '--watch', '-o', output];
  const run = startCommand(command, { env: { KUBECONFIG: kubeconfig } });
  t.teardown(run.stop);
  const all = (): any[] => {
    const { stdout } = run.result;
    if (output === 'text') return stdout.split(/^--- .*\n/m).slice(1);
    return stdout
      .split('\n')
      .slice(0, -1)
      .map((line) => JSON.parse(line));
  };
  let seen = 0;
  async function next(what: string, matches: (update: any) => unknown) {
    seen = await eventually(what, () => {
      const index = all().findIndex((update, i) => i >= seen && matches(update));
      if (index < 0) throw new Error(`the last is ${JSON.stringify(all().at(-1))} ${run.result.stderr}`);
      return index + 1;
    });
    return all()[seen - 1];
  }
  return { all, next, stop: run.stop };
}

export const nameOf = ({ apiVersion, plural }) => `${apiVersion}/${plural}`;
