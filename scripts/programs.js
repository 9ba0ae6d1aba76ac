// Runs other programs for the tasks in run.js. Like all of scripts/, this must work on Node 20.
import { spawn } from 'node:child_process';
import { once } from 'node:events';

/** A failure whose message is the whole story: it is printed without a stack. */
export class TaskError extends Error {
  constructor(message, exitCode = 1) {
    super(message);
    this.exitCode = exitCode;
  }
}

const SIGNALS = ['SIGINT', 'SIGTERM', 'SIGHUP'];

/** Runs a program on this terminal and gives its exit code. `onOutput` takes its standard output instead. */
export async function exitCodeOf(command, args, { onOutput, env = {}, cwd } = {}) {
  const child = spawn(command, args, {
    cwd,
    stdio: ['inherit', onOutput ? 'pipe' : 'inherit', 'inherit'],
    env: { ...process.env, ...env },
  });
  onOutput?.(child.stdout);

  // Outlive the child, so that the prompt comes back only after it has cleaned up.
  let interrupted = false;
  const forward = (signal) => {
    interrupted = true;
    child.kill(signal);
  };
  for (const signal of SIGNALS) process.on(signal, forward);
  try {
    const [code] = await once(child, 'close');
    if (interrupted) throw new TaskError('', code ?? 130);
    return code ?? 1;
  } catch (error) {
    throw error.code === 'ENOENT' ? new TaskError(`${command} was not found on PATH.`) : error;
  } finally {
    for (const signal of SIGNALS) process.off(signal, forward);
  }
}

export async function run(command, args, options) {
  const code = await exitCodeOf(command, args, options);
  if (code !== 0) throw new TaskError(`${[command, ...args].join(' ')} failed with exit code ${code}.`, code);
}
