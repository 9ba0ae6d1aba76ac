// docs/crd-migrations.md, beside clients that keep writing: the write gate, a migration, and the end of a version.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Test } from 'tap';
import { stringify } from 'yaml';
import { bareVersion, Widgets } from '../../testing/fixtures/widgets.ts';
import { eventually, type Endpoint } from '../../testing/index.ts';
import { documented, documentedBlocks } from '../kubeadm/docs.ts';
import { PATIENCE, type Cluster } from './cluster.ts';

const GUIDE = ['crd-migrations', 'Migrate stored objects'] as const;
const forWidgets = (command: string) => command.replaceAll('gadgets', 'widgets').trim();
const APPLY = `${forWidgets(documented(...GUIDE))} 2>&1`;
const [MIGRATE, CHECK] = documentedBlocks(...GUIDE, 'console').map((block) => forWidgets(/^\$ (.*)/.exec(block)![1]));

const widgets = new Widgets('demo');

/** Every Widget as etcd has it, by name. */
async function stored(cluster: Cluster): Promise<Map<string, any>> {
  const range = { key: btoa(widgets.etcdKey()), range_end: btoa(widgets.etcdKey('~')) };
  const answer = await cluster.nodes[0].run(`
    cd /etc/kubernetes/pki
    curl --silent --show-error --cacert etcd/ca.crt --cert apiserver-etcd-client.crt --key apiserver-etcd-client.key \\
      --data '${JSON.stringify(range)}' https://127.0.0.1:2379/v3/kv/range`);
  const objects = JSON.parse(answer).kvs.map(({ value }) => JSON.parse(atob(value)));
  return new Map(objects.map((object) => [object.metadata.name, object]));
}

const versionsOf = (objects: any[]) => [...new Set(objects.map(({ apiVersion }) => bareVersion(apiVersion)))];

/** Clients that make one Widget after another, each on a connection of its own, so that a balancer spreads them. */
class Writers {
  /** An outcome is `created`, or else says what went wrong. */
  readonly writes: { name: string; sentAt: number; outcome: string }[] = [];
  /** The spec of each Widget from now on. */
  spec = {};
  #serial = 0;
  #stopped = false;
  readonly #running: Promise<unknown>;

  constructor(cluster: Cluster) {
    this.#running = Promise.all(cluster.addresses.map((address) => this.#write(cluster.connect(address).endpoint)));
  }

  async stop(): Promise<void> {
    this.#stopped = true;
    await this.#running;
  }

  async #write(endpoint: Endpoint): Promise<void> {
    while (!this.#stopped) {
      const name = `widget-${this.#serial++}`;
      const sentAt = performance.now();
      const response = widgets.apply(endpoint, name, this.spec, { fresh: true });
      const outcome = await response.then(({ status, json }) => (status === 201 ? 'created' : json.message), String);
      this.writes.push({ name, sentAt, outcome });
    }
  }
}

export async function crds(t: Test, cluster: Cluster): Promise<void> {
  const save = (definition: object) => writeFileSync(join(cluster.home, 'widgets-crd.yaml'), stringify(definition));
  save(widgets.definition());
  t.notMatch(await cluster.run(APPLY), 'uvip:', 'every apiserver confirms the new CRD');

  const writers = new Writers(cluster);
  t.teardown(() => writers.stop());
  const sentSince = (time: number) => writers.writes.filter(({ sentAt }) => sentAt > time);
  await eventually('writes in the old version', () => writers.writes.length >= 20, PATIENCE);
  t.same(versionsOf([...(await stored(cluster)).values()]), ['v1']);

  const switched = widgets.definition({ storage: 'v2', fields: ['added'] });
  save(switched);
  t.notMatch(await cluster.run(APPLY), 'uvip:', 'and the change of its storage version');
  const changedAt = performance.now();
  writers.spec = { added: 'kept' };
  await eventually('writes after the change', () => sentSince(changedAt).length >= 20, PATIENCE);
  await writers.stop();

  t.same([...new Set(writers.writes.map(({ outcome }) => outcome))], ['created'], 'no write fails at the gate');
  const before = await stored(cluster);
  const later = sentSince(changedAt).map(({ name }) => before.get(name));
  t.same(versionsOf(later), ['v2'], 'a write that was sent after the change is stored in the new version');
  t.ok(
    later.every(({ spec }) => spec.added === 'kept'),
    'and keeps the new field',
  );

  t.match(await cluster.run(MIGRATE), `every object is stored as ${widgets.group}/v2`);
  const after = await stored(cluster);
  t.same(versionsOf([...after.values()]), ['v2'], 'etcd has every object in the new version');
  const specs = (objects: Map<string, any>) => [...objects].map(([name, { spec }]) => [name, spec]);
  t.same(specs(after), specs(before), 'unchanged');

  save({ ...switched, spec: { ...switched.spec, versions: switched.spec.versions.slice(1) } });
  const blocked = async () => /get 404[^]*exit=3/.test(await cluster.run(`${CHECK} || echo "exit=$?"`));
  t.ok(await eventually('the writers to be on record', blocked, PATIENCE), 'uvip check names the callers of v1');
  t.match(await cluster.run(`${CHECK} --since=0s`), 'CLEAR', 'and nothing else');
  await cluster.run(APPLY);
  // An apiserver answers 429 while it fills the cache of a changed CRD, and kubectl then tries again.
  const { items } = JSON.parse(await cluster.run(`kubectl get --raw ${widgets.path('', 'v2')}`));
  t.equal(items.length, writers.writes.length, 'every object can be read without v1');
  await cluster.run('kubectl delete --filename widgets-crd.yaml');
}
