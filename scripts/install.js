// Installs what a task needs: programs from conda-forge, one prefix each, and the npm packages.
import { spawnSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { existsSync, mkdirSync, readFileSync, realpathSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { DEBIAN_KEYS, downloadPackage } from './debian.js';
import { run, TaskError } from './programs.js';

const kubernetes = (version) => [`kubernetes-server=${version}`, `kubernetes-client=${version}`];

const PACKAGES = {
  node: ['nodejs=26'],
  // The oldest release line that the package supports.
  'node-24': ['nodejs>=24.15,<25'],
  etcd: ['etcd=3.4'],
  'kubernetes-1.31': kubernetes('1.31.4'),
  'kubernetes-1.32': kubernetes('1.32.3'),
  'kubernetes-1.33': kubernetes('1.33.4'),
  'kubernetes-1.34': kubernetes('1.34.3'),
  helm: ['kubernetes-helm'],
  prometheus: ['prometheus'],
  actionlint: ['actionlint'],
};

const NO_MICROMAMBA = `micromamba was not found on PATH. It fetches Node 26, etcd and Kubernetes, and needs no root. To install it:

  "\${SHELL}" <(curl -L micro.mamba.pm/install.sh)

Other ways: https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html`;

// A stamp is written last, so whatever an interrupted install left behind is never taken for finished.
const hasStamp = (file, content) => existsSync(file) && readFileSync(file, 'utf8') === content;

function findMicromamba() {
  // Its installer often leaves only a shell function and MAMBA_EXE.
  const candidates = ['micromamba', process.env.MAMBA_EXE].filter(Boolean);
  const found = candidates.find((command) => spawnSync(command, ['--version']).status === 0);
  if (!found) throw new TaskError(NO_MICROMAMBA);
  return found;
}

/** Installs the named tools unless they are there already, and gives the folder that holds them. */
export async function installTools(names) {
  if (process.platform !== 'linux') throw new TaskError('The demo and the tests need Linux.');
  const wanted = process.env.UVIP_TOOLS_DIR || '.tools';
  mkdirSync(wanted, { recursive: true });
  const folder = realpathSync(wanted);
  const stampOf = (name) => [join(folder, name, '.installed'), PACKAGES[name].join(' ')];

  const unknown = names.find((name) => !PACKAGES[name]);
  if (unknown) {
    throw new TaskError(
      `There is no ${unknown} among ${Object.keys(PACKAGES).join(', ')}.\n` +
        'For another release of Kubernetes, put the path of a folder with its binaries in UVIP_E2E_VERSIONS.',
    );
  }

  const missing = [...new Set(names)].filter((name) => !hasStamp(...stampOf(name)));
  if (missing.length === 0) return folder;

  const micromamba = findMicromamba();
  for (const [index, name] of missing.entries()) {
    const prefix = join(folder, name);
    console.log(`[${index + 1}/${missing.length}] Installing ${name} from conda-forge into ${prefix}`);
    rmSync(prefix, { recursive: true, force: true });
    // On a terminal micromamba draws its own progress bars; in a log they are noise.
    const quiet = process.stdout.isTTY ? [] : ['--quiet'];
    const channel = ['--override-channels', '-c', 'conda-forge'];
    await run(micromamba, ['create', '--yes', ...quiet, ...channel, '--prefix', prefix, ...PACKAGES[name]]);
    writeFileSync(...stampOf(name));
  }
  return folder;
}

/**
 * conda-forge's etcd is too old for streaming lists, and Debian 13 has 3.5. Its package is unpacked into the tools'
 * folder. Where it can't be had, the folder stays missing.
 */
export async function installEtcd35(folder) {
  const prefix = join(folder, 'etcd-3.5');
  if (existsSync(prefix) || !existsSync(DEBIAN_KEYS)) return;
  const work = `${prefix}.${process.pid}`;
  console.log(`Installing etcd 3.5 from Debian into ${prefix}`);
  try {
    await run('dpkg', ['--extract', await downloadPackage('etcd-server', work), join(work, 'files')]);
    await run(join(work, 'files/usr/bin/etcd'), ['--version']);
    renameSync(join(work, 'files'), prefix);
  } catch (error) {
    if (!(error instanceof TaskError && error.message)) throw error;
    console.log(`etcd 3.5 is not to be had here: ${error.message}`);
  } finally {
    rmSync(work, { recursive: true, force: true });
  }
}

export const NPM_CI = ['ci', '--ignore-scripts', '--no-audit', '--no-fund', '--include=dev'];

export async function installNpmPackages() {
  const stamp = [
    'node_modules/.installed',
    createHash('sha256').update(readFileSync('package-lock.json')).digest('hex'),
  ];
  if (hasStamp(...stamp)) return;
  console.log('Installing the npm packages');
  await run('npm', NPM_CI);
  writeFileSync(...stamp);
}
