import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { openSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import t from 'tap';
import { parseFlags } from '../../src/commands/flags/parse.ts';
import { checkSettings } from '../../src/commands/serve/checks.ts';
import { serveFlags } from '../../src/commands/serve/flags.ts';
import { kubeconfigText } from '../../testing/clients/kubectl.ts';
import { createAuthority, writeKeyPair } from '../../testing/control-plane/pki.ts';
import { Endpoint } from '../../testing/clients/endpoint.ts';
import { createSite, PORTS } from '../../testing/control-plane/site.ts';
import { eventually } from '../../testing/eventually.ts';
import { flagsPage } from '../../scripts/flags-page.ts';
import manifest from '../../package.json' with { type: 'json' };

const ROOT = join(import.meta.dirname, '../..');

function uvip(args: string[], nodeFlags: string[] = []) {
  const command = [...nodeFlags, join(ROOT, manifest.bin.uvip), ...args];
  return spawnSync(process.execPath, command, { encoding: 'utf8', env: {}, timeout: 60_000 });
}

async function goodFlags(dir: string) {
  const ca = await createAuthority('ca');
  const authority = writeKeyPair(join(dir, 'ca'), ca);
  const { certFile, keyFile } = writeKeyPair(join(dir, 'leaf'), await ca.issue({ user: 'leaf' }));
  writeFileSync(join(dir, 'kubeconfig'), kubeconfigText('https://127.0.0.1:1', ca.cert, { token: 'x' }));
  return [
    `--kubeconfig=${dir}/kubeconfig`,
    '--bind-address=127.0.0.1',
    ...['tls-cert-file', 'proxy-client-cert-file'].map((flag) => `--${flag}=${certFile}`),
    ...['tls-private-key-file', 'proxy-client-key-file'].map((flag) => `--${flag}=${keyFile}`),
    ...['client-ca-file', 'requestheader-client-ca-file'].map((flag) => `--${flag}=${authority.certFile}`),
  ];
}

t.test('--version and --help', async (t) => {
  t.match(uvip(['--version']), { status: 0, stdout: `uvip ${manifest.version}\n` });
  t.match(uvip(['--help']), { status: 0, stdout: /serve +Run the sidecar/ });
  t.match(uvip(['serve', '--help']), { status: 0, stdout: /--secure-port PORT \(default 6443\)/ });
  t.match(uvip(['srve']), { status: 2, stderr: /unknown command "srve"/ });
});

t.test('an old Node gets one line', async (t) => {
  const pretend = "Object.defineProperty(process.versions,'node',{value:'20.1.0'})";
  const { status, stderr } = uvip(['serve'], [`--import=data:text/javascript,${pretend}`]);
  t.same([status, stderr], [1, 'uvip: needs Node 24.15 or later, but this is Node 20.1.0\n']);
});

t.test('serve names every mistake, and stops before it binds', async (t) => {
  const dir = t.testdir();
  const taken = createServer().listen(0, '127.0.0.1');
  await once(taken, 'listening');
  t.teardown(() => taken.close());
  const flags = [...(await goodFlags(dir)), `--admin-address=127.0.0.1:${taken.address().port}`];

  const mistakes = [
    '--secure-prot=1',
    '--peer-memory=10',
    `--tls-private-key-file=${dir}/ca.key`,
    `--client-ca-file=${dir}/none`,
  ];
  const { status, stderr } = uvip(['serve', ...flags, ...mistakes, '--bind-address=0.0.0.0']);
  t.equal(status, 2);
  t.strictSame(stderr.replaceAll(`${dir}/`, '').replaceAll('uvip serve: ', '').trim().split('\n'), [
    'unknown flag --secure-prot',
    '--peer-memory "10": expected a duration with a unit, such as 500ms, 10s or 1h30m',
    '--advertise-address must be set to an address that peers can reach, which 0.0.0.0 is not',
    "--tls-private-key-file: the key in ca.key doesn't match the first certificate in leaf.crt",
    '--client-ca-file: cannot read none: no such file or directory',
    "See 'uvip serve --help'.",
  ]);
  t.match(uvip(['serve', ...flags, '--secure-port=1']), {
    status: 2,
    stderr: /its server is where uvip itself would listen/,
  });
  t.match(uvip(['serve', ...flags]), { status: 1, stderr: /--admin-address: .*address already in use/ });
});

t.test('--apiserver takes the place of a kubeconfig, and must leave uvip an address', async (t) => {
  const problems = (args) =>
    checkSettings(parseFlags(serveFlags, ['--advertise-address=10.0.0.1', ...args]).values).join();
  t.equal(problems(['--apiserver=https://127.0.0.2:6443', '--bind-address=::']), '');
  t.match(problems([]), /--kubeconfig is required, unless --apiserver/);
  t.match(problems(['--apiserver=https://127.0.0.2:6443', '--kubeconfig=k']), /takes the place of/);
  t.match(problems(['--kubeconfig=k', '--apiserver-ca-file=c']), /needs --apiserver/);
  t.match(problems(['--apiserver=https://localhost:6443']), /must name the one IP address/);
  t.match(problems(['--apiserver=https://10.0.0.1:6443']), /--advertise-address is the apiserver's address/);
  for (const url of ['http://127.0.0.2:6443', '127.0.0.2:6443', 'https://127.0.0.2:6443/api', 'https://a@127.0.0.2']) {
    t.throws(() => serveFlags.apiserver.parse([url]), /expected https:/, url);
  }
});

for (const [fault, stdout] of Object.entries({
  'a full disk': () => openSync('/dev/full', 'w'),
  'a reader that has stalled': () => 'pipe',
})) {
  t.test(`with ${fault} as its log, serve drops lines, goes on serving and ends at SIGTERM`, async (t) => {
    const site = await createSite();
    t.teardown(() => (site.release(), rmSync(site.dir, { recursive: true })));
    const host = site.newAddress();
    const serving = writeKeyPair(join(site.dir, 'serving'), await site.ca.issue({ user: 'serving', hosts: [host] }));
    const flags = [
      ...(await goodFlags(site.dir)),
      `--tls-cert-file=${serving.certFile}`,
      `--tls-private-key-file=${serving.keyFile}`,
      `--bind-address=${host}`,
      `--secure-port=${PORTS.secure}`,
      `--admin-address=${host}:${PORTS.admin}`,
      '--log-level=debug',
      '--shutdown-delay-duration=0',
    ];
    const child = spawn(process.execPath, [join(ROOT, manifest.bin.uvip), 'serve', ...flags], {
      stdio: ['ignore', stdout(), 'inherit'],
      env: {},
    });
    t.teardown(() => child.kill('SIGKILL'));
    const endpoint = new Endpoint(site, host);
    await eventually('lines to be dropped', async () => {
      // Each is logged with its path.
      await Promise.all(Array.from({ length: 20 }, () => endpoint.request('/'.padEnd(16_000, 'x'), { as: {} })));
      const metrics = await (await fetch(`http://${host}:${PORTS.admin}/metrics`)).text();
      return /^uvip_log_lines_dropped_total [1-9]/m.test(metrics);
    });
    t.equal((await endpoint.request('/version', { as: {} })).status, 503);
    child.kill('SIGTERM');
    t.same(await once(child, 'exit'), [0, null]);
  });
}

t.test('docs/reference/flags.md is what `node scripts/flags-page.ts` writes', async (t) => {
  t.equal(readFileSync(join(ROOT, 'docs/reference/flags.md'), 'utf8'), await flagsPage());
});
