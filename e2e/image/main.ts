// npm run e2e:image: builds the Dockerfile with buildah, and runs a sidecar from the image on a real control plane.
import { execFileSync } from 'node:child_process';
import {
  chownSync,
  cpSync,
  existsSync,
  globSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { NEW_SERVER, OLD_SERVER, ROOT, SKEW, startCluster, systemProgram } from '../../testing/index.ts';
import { atExit } from '../../testing/at-exit.ts';
import { ImageStore } from '../../testing/fixtures/base-image.ts';

const missing = [
  !systemProgram('buildah') && 'buildah (apt-get install buildah)',
  process.getuid!() !== 0 && "root, to run the container as the image's user",
].filter(Boolean);
if (missing.length > 0) {
  console.error(`npm run e2e:image needs ${missing.join(', and ')}.`);
  process.exit(1);
}

const { default: t } = await import('tap');
t.setTimeout(20 * 60_000);

const USER = 65532;
const dir = mkdtempSync(join(tmpdir(), 'uvip-image-'));
atExit(() => rmSync(dir, { recursive: true, force: true }));

const store = new ImageStore(dir);
const buildah = store.buildah.bind(store);

t.comment('Making the base images and building the Dockerfile');
store.buildDockerfile('uvip');
const { config } = JSON.parse(buildah('inspect', '--type=image', 'uvip')).OCIv1;
const container = buildah('from', '--pull-never', 'uvip');
const root = buildah('mount', container);

t.test('the image holds the built program and its production packages', async (t) => {
  t.same(readdirSync(join(root, 'app')), ['LICENSE', 'dist', 'node_modules', 'package.json']);
  const { dependencies, devDependencies } = JSON.parse(readFileSync(join(ROOT, 'package.json'), 'utf8'));
  const present = (packages: object) =>
    Object.keys(packages).filter((name) => existsSync(`${root}/app/node_modules/${name}`));
  t.same(present(dependencies), Object.keys(dependencies));
  t.same(present(devDependencies), []);
  t.same(globSync('@typescript/*', { cwd: `${root}/app/node_modules` }), [], "nor the compiler's native program");
  t.equal(config.User, `${USER}:${USER}`);
  const run = (...command: string[]) =>
    buildah('run', '--isolation=chroot', '--workingdir=/app', container, '--', ...command);
  t.match(run(...config.Entrypoint, ...config.Cmd), 'Usage: uvip');
  // Some are loaded only when first needed, so a start doesn't show that the pruning has left them whole.
  for (const name of ['yaml', 'protobuf']) {
    t.equal(run('node', '--print', `typeof require('./dist/discovery/encoding/${name}.js')`), 'object', name);
  }
  t.comment(`/app takes ${execFileSync('du', ['-sh', join(root, 'app')], { encoding: 'utf8' }).split('\t')[0]}`);
});

t.test('it proxies requests as PID 1 of a read-only root, and stops on SIGTERM', async (t) => {
  const cluster = await startCluster(t, { servers: [{ ...OLD_SERVER, sidecar: false }, NEW_SERVER] });
  const [a] = cluster.nodes;

  // Its files are copied in, for its user to own.
  mkdirSync(join(root, 'files'));
  const args = a.sidecar.args().map((arg) => arg.replace(cluster.site.dir, '/files'));
  for (const [name] of args.join(' ').matchAll(/(?<=\/files\/)\S+/g)) {
    cpSync(join(cluster.site.dir, name), join(root, 'files', name));
    chownSync(join(root, 'files', name), USER, USER);
  }

  // buildah run has no read-only root, and with chroot isolation no PID namespace.
  mkdirSync(join(root, 'proc'), { recursive: true });
  const enter = `mount --bind -o ro "$0" "$0" && mount -t proc proc "$0/proc" && exec chroot --userspec=${config.User} "$0" "$@"`;
  const namespaces = ['unshare', '--mount', '--pid', '--kill-child'];
  const sidecar = cluster.run('image', [...namespaces, 'sh', '-c', enter, root, ...config.Entrypoint, ...args], {
    PATH: `/bin:/usr/sbin:${process.env.PATH}`,
  });
  await sidecar.until('to route', () => a.uvip.get(SKEW.deviceClasses.path));

  const pid = Number(readFileSync(`/proc/${sidecar.pid}/task/${sidecar.pid}/children`, 'utf8'));
  try {
    const created = await a.uvip.create(SKEW.deviceClasses.path, SKEW.deviceClasses.object('from-image'));
    t.equal(created.kind, 'DeviceClass', 'a write that only the peer serves');
    t.equal((await a.uvip.get('/api/v1/namespaces/default')).kind, 'Namespace', 'a local read');
    const status = readFileSync(`/proc/${pid}/status`, 'utf8');
    t.match(status, new RegExp(`^Uid:\\s+${USER}\\s`, 'm'));
    t.match(status, /^NSpid:.*\s1$/m);
    t.match(readFileSync(`/proc/${pid}/mounts`, 'utf8'), /^\S+ \/ \S+ ro,/m);
  } finally {
    process.kill(pid, 'SIGTERM');
  }
  t.same(await sidecar.exited, { code: 0, signal: null });
  t.match(sidecar.output(), '"msg":"stopped"');
});
