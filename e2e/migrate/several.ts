// `uvip wait`, and both commands with several CRDs. No other CRD may be waiting for its migration.
import type { Test } from 'tap';
import { Gadgets } from '../../testing/fixtures/gadgets.ts';
import { grant, type Cluster } from '../../testing/index.ts';
import { runUvip } from '../../testing/programs/uvip.ts';
import { migrate } from './runs.ts';

export function several(t: Test, cluster: Cluster) {
  const [a, b] = cluster.nodes;
  const [first, second, settled] = ['first', 'second', 'settled'].map((label) => new Gadgets(label));

  t.test('wait needs only to get the CRDs, and says what remains to do', async (t) => {
    await Promise.all([first.prepare(a.uvip, 3), second.prepare(a.uvip, 0), settled.install(a.uvip, 1)]);
    const rule = { apiGroups: ['apiextensions.k8s.io'], resources: ['customresourcedefinitions'], verbs: ['get'] };
    await grant(b.uvip, 'alice', [rule]);
    const kubeconfig = b.uvip.kubeconfig(cluster.users.alice);
    const [both, missing, bare] = await Promise.all([
      runUvip(kubeconfig, ['wait', `crd/${first.name}`, `crds/${settled.name}`]),
      runUvip(kubeconfig, ['wait', 'crd/none.example.com', `crd/${first.name}`]),
      runUvip(a.direct.kubeconfig(), ['wait', `crd/${first.name}`]),
    ]);
    const stdout = [
      `${first.name}: new writes are stored as ${first.group}/v2 (generation 2) by a, b`,
      `  Older objects may still be stored as v1. To rewrite them: uvip migrate crd/${first.name}`,
      `${settled.name}: new writes are stored as ${settled.group}/v1 (generation 1) by a, b\n`,
    ].join('\n');
    t.strictSame(both, { code: 0, stdout, stderr: '' });
    t.match(missing, { code: 1, stdout: first.name, stderr: '"none.example.com" not found' });
    const published = a.apiserver.settings.storageVersionApi;
    t.match(
      bare,
      published ? { code: 0 } : { code: 1, stderr: /has no sidecar in front[^]*StorageVersion API is off/ },
    );
  });

  t.test('--all takes the CRDs that need it, and a failure holds up no other', async (t) => {
    const dry = await migrate(b.uvip, '--all', '--dry-run', '-o=json');
    t.has(JSON.parse(dry.stdout), { succeeded: true, dryRun: true });
    t.same(
      JSON.parse(dry.stdout).resources.map(({ resource, objects }) => [resource, objects.accepted]),
      [
        [first.name, 3],
        [second.name, 0],
      ],
    );
    t.strictSame([await first.inEtcd(cluster), await first.storedVersions(a.uvip)], [{ v1: 3 }, ['v1', 'v2']]);

    const { code, stdout, stderr } = await migrate(b.uvip, 'crd/none.example.com', 'gadgets', `crd/${second.name}`);
    t.equal(code, 1);
    t.match(stderr, /"none.example.com" not found[^]*gadgets: it could mean gadgets.first.example.com or /);
    t.match(stdout, `${second.name}: every object is stored as ${second.group}/v2 (there are none)`);

    t.match(await migrate(b.uvip, '--all'), { code: 0, stdout: new RegExp(`^${first.name}: .*3 rewritten`) });
    t.strictSame([await first.inEtcd(cluster), await first.storedVersions(a.uvip)], [{ v2: 3 }, ['v2']]);
  });
}
