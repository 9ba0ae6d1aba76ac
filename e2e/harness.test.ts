import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { Cluster, eventually, NEW_SERVER } from '../testing/index.ts';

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

async function oneServer(t, flags: string[] = []) {
  const cluster = await Cluster.create({ servers: [{ version: NEW_SERVER.version, flags }], sidecar: false });
  t.teardown(() => cluster.stop());
  return { cluster, ...cluster.nodes[0] };
}

t.test('an apiserver that exits while a cluster starts is started again', async (t) => {
  const { cluster, apiserver, direct } = await oneServer(t);
  const killed = eventually('the apiserver to run', () => apiserver.running).then(() => apiserver.stop());
  await Promise.all([cluster.start(), killed]);
  t.equal((await direct.request('/readyz')).status, 200);
});

t.test("one that can't start fails the test with its own words", async (t) => {
  const { cluster } = await oneServer(t, ['--no-such-flag=1']);
  await t.rejects(cluster.start(), /unknown flag: --no-such-flag/);
});

t.test('one that is stopped with its cluster stays stopped', async (t) => {
  const { cluster, apiserver } = await oneServer(t);
  const launches = t.capture(apiserver, 'launch', apiserver.launch.bind(apiserver));
  const stopped = eventually('the apiserver to run', () => apiserver.running).then(() => cluster.stop());
  await Promise.all([t.rejects(cluster.start()), stopped]);
  t.equal(launches.calls.length, 1);
});
