import { spawnSync } from 'node:child_process';

const PROGRAMS = {
  docker: 'https://docs.docker.com/engine/install/',
  kind: 'https://kind.sigs.k8s.io/docs/user/quick-start/#installation',
};

/** What this machine lacks for a kind cluster, one sentence each. */
export function missingForKind(): string[] {
  const absent = Object.entries(PROGRAMS).filter(([program]) => spawnSync(program, ['--version']).status !== 0);
  if (absent.length > 0) return absent.map(([program, url]) => `${program} was not found on PATH. See ${url}`);

  const { status, stderr } = spawnSync('docker', ['info'], { encoding: 'utf8', timeout: 60_000 });
  return status === 0 ? [] : [`No Docker engine answers: ${stderr.trim()}`];
}
