// What can be checked of the kind run and the workflow without Docker.
import { chmodSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { spawnSync } from 'node:child_process';
import t from 'tap';
import { ROOT, tool } from '../harness/index.ts';

const WORKFLOW = join(ROOT, '.github/workflows/ci.yaml');

function runWith(programs: Record<string, string>, dir: string) {
  for (const name of Object.keys(programs)) chmodSync(join(dir, name), 0o755);
  return spawnSync(process.execPath, [join(ROOT, 'e2e/kind/main.ts')], { env: { PATH: dir }, encoding: 'utf8' });
}

t.test('without Docker and kind, the command names both', async (t) => {
  const { status, stderr } = runWith({}, t.testdir());
  t.equal(status, 1);
  t.match(stderr, /docker was not found on PATH.*\nkind was not found on PATH/);
});

t.test('with a Docker client but no engine, it says so', async (t) => {
  const programs = { kind: '#!/bin/sh\n', docker: '#!/bin/sh\n[ "$1" != info ] || { echo no socket >&2; exit 1; }\n' };
  const { status, stderr } = runWith(programs, t.testdir(programs));
  t.equal(status, 1);
  t.match(stderr, 'No Docker engine answers: no socket');
});

t.test('actionlint accepts the workflow, which calls only scripts that exist', async (t) => {
  const { status, stdout, stderr } = spawnSync(tool('actionlint'), [WORKFLOW], { encoding: 'utf8' });
  t.equal(status, 0, 'actionlint', { stdout, stderr });
  const { scripts } = JSON.parse(readFileSync(join(ROOT, 'package.json'), 'utf8'));
  const called = readFileSync(WORKFLOW, 'utf8').match(/(?<=npm run )[\w:]+/g) ?? [];
  t.ok(called.includes('e2e:kind'));
  t.same(
    called.filter((name) => !(name in scripts)),
    [],
  );
});
