import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { eventually } from '../testing/index.ts';

const isAlive = (pid) => {
  try {
    return !/^State:\s+Z/m.test(readFileSync(`/proc/${pid}/status`, 'utf8'));
  } catch {
    return false;
  }
};

t.test('a program dies with a test that is killed outright, even a frozen one', async (t) => {
  const script = `
    import { Daemon } from ${JSON.stringify(join(import.meta.dirname, '../testing/control-plane/daemon.ts'))};
    const daemon = new Daemon('sleeper', ${JSON.stringify(join(t.testdir(), 'log'))});
    daemon.spawn(['sh', '-c', 'hostname; exec sleep 600'], { hostname: 'own-name' });
    await daemon.until('to have its hostname', () => daemon.output() === 'own-name\\n');
    daemon.freeze();
    process.stdout.write(String(daemon.pid));`;
  const test = spawn(process.execPath, ['--input-type=module', '--eval', script], { env: { PATH: process.env.PATH } });
  const pid = Number(await once(test.stdout, 'data'));
  t.ok(isAlive(pid), 'it was running');

  test.kill('SIGKILL');
  t.ok(await eventually('the program to die', () => !isAlive(pid)));
});
