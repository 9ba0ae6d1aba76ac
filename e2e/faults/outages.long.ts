// Processes that freeze, die or can't be reached. `a` is old and `b` is new; each test leaves both whole.
import t from 'tap';
import { outcome, RETRY } from '../../testing/clients/answers.ts';
import { eventually, NEW_SERVER, OLD_SERVER, PORTS, SKEW, startCluster } from '../../testing/index.ts';
import { bugsLogged, CONFIG_MAPS, NAMESPACE, UNKNOWN, warningsFromNow } from '../../testing/fixtures/faults.ts';
import { startCable } from '../../testing/stand-ins/peers.ts';

const GPU = `${SKEW.deviceClasses.path}/gpu`;
const SILENT = 'apiserver is unhealthy: it has stopped answering';

let cable;
let etcdCable;
const cluster = await startCluster(t, {
  servers: [OLD_SERVER, NEW_SERVER],
  async prepare(cluster) {
    const { sidecar } = cluster.nodes[1];
    cable = await startCable(t, cluster.site.newAddress(), sidecar.endpoint);
    sidecar.settings.flags = [`--advertise-address=${cable.host}`];
    const { apiserver } = cluster.nodes[1];
    etcdCable = await startCable(t, cluster.site.newAddress(), {
      host: new URL(cluster.etcd.url).hostname,
      port: PORTS.etcd,
    });
    const flags = [...apiserver.settings.flags, `--etcd-servers=http://${etcdCable.host}:${PORTS.secure}`];
    apiserver.settings = { ...apiserver.settings, flags };
  },
});
const [a, b] = cluster.nodes;
await b.direct.create(SKEW.deviceClasses.path, SKEW.deviceClasses.object('gpu'));

const ask = async (node, path, options?) => outcome(await node.uvip.request(path, options));
const write = (node) => ask(node, CONFIG_MAPS, { method: 'POST', body: { metadata: { generateName: 'write-' } } });

async function healed() {
  await cluster.converged();
  for (const node of [a, b]) {
    await eventually("the peer's resource to be served", async () => (await ask(node, GPU)) === '200');
    await eventually('unknown paths to be 404 again', async () => (await ask(node, UNKNOWN)) === '404');
  }
}

t.test('a frozen apiserver', async (t) => {
  const { resourceVersion } = (await b.direct.get(SKEW.deviceClasses.path)).metadata;
  const path = `${SKEW.deviceClasses.path}?watch=1&resourceVersion=${resourceVersion}`;
  const watches = await Promise.all([a, b].map(({ uvip }) => uvip.watch(path)));
  t.teardown(() => watches.forEach((watch) => watch.close()));
  const [warningsOfA, warningsOfB] = [a, b].map(({ sidecar }) => warningsFromNow(sidecar));
  b.apiserver.freeze();

  const caught = await Promise.all([ask(b, NAMESPACE), ask(b, GPU), ask(a, GPU)]);
  t.same(caught, ['200', RETRY, RETRY], 'reads that were sent to it go to a peer, if one has the resource');
  // Its sidecar's prompt refusals must not pass for signs of life.
  const seenDown = a.sidecar.sees('b', false).then(() => true);
  await eventually('the peer to notice', () => Promise.race([seenDown, ask(a, GPU).then(() => false)]));
  t.equal(await write(b), '201');
  t.equal(await ask(b, '/readyz'), RETRY);
  for (const { sidecar } of [a, b]) {
    await eventually(
      'its watch to wait',
      async () => (await sidecar.metrics()).sum('uvip_watches', { route: 'none' }) === 1,
    );
  }
  t.same(warningsOfB(), [SILENT]);
  t.same(new Set(warningsOfA().map((line) => line.split(':')[0])), new Set(['apiserver is unhealthy']));

  b.apiserver.thaw();
  await healed();
  t.ok(b.sidecar.logs().some(({ msg }) => msg === 'apiserver is healthy'));
  await b.direct.patch(GPU, { metadata: { labels: { thawed: 'yes' } } });
  await eventually('the watches to go on', () => watches.every(({ events, outcome }) => events.length > 0 || outcome));
  t.match(
    watches,
    Array(2).fill({ outcome: undefined, events: [{ type: 'MODIFIED' }] }),
    'with the only server that has them',
  );
});

for (const [name, start, end] of [
  ['a frozen peer', () => b.sidecar.freeze(), () => b.sidecar.thaw()],
  ['a peer that is cut off', () => cable.cut(), () => cable.mend()],
] as const) {
  t.test(name, async (t) => {
    const warnings = warningsFromNow(a.sidecar);
    start();
    const newClient = { headers: { 'x-kubernetes-client-version': NEW_SERVER.version } };
    const caught = await Promise.all([ask(a, GPU), ask(a, NAMESPACE, newClient)]);
    t.same(caught, [RETRY, '200'], 'reads that were sent to it come back');
    t.equal(await ask(a, GPU), RETRY);
    t.equal(await write(a), '201');
    t.same(warnings(), [SILENT]);
    end();
    await healed();
  });
}

t.test('a killed apiserver', async (t) => {
  const warnings = warningsFromNow(b.sidecar);
  await b.apiserver.stop();
  t.equal(await ask(b, NAMESPACE), '200');
  t.equal(await ask(b, GPU), RETRY);
  await b.apiserver.start();
  await healed();
  t.match(warnings()[0], /^apiserver is unhealthy: /);
  // On a busy machine, a start lasts long enough to be a cause of its own.
  t.same(
    warnings()
      .slice(1)
      .filter((line) => !/ \/readyz answered /.test(line)),
    [],
    'nothing else is logged',
  );
});

// On a kubeadm node the apiserver talks to that node's etcd alone, and an upgrade restarts it.
t.test('one apiserver loses its etcd', async (t) => {
  etcdCable.cut();
  const onlyThere = [ask(b, GPU), ask(a, GPU)];
  const newClient = { headers: { 'x-kubernetes-client-version': NEW_SERVER.version } };
  const caught = await Promise.all([ask(b, NAMESPACE), ask(a, NAMESPACE, newClient)]);
  t.same(caught, ['200', '200'], 'reads that were sent to it, with or without a hop, go to the healthy server');
  for (const { sidecar } of [a, b]) await sidecar.sees('b', false);
  etcdCable.mend();
  t.same(await Promise.all(onlyThere), ['200', '200'], 'those that nobody else can answer wait for it');
  await healed();
});

t.test('etcd is down', async (t) => {
  const warnings = warningsFromNow(a.sidecar);
  await cluster.etcd.stop();
  await Promise.all([a.sidecar.sees('a', false), a.sidecar.sees('b', false)]);
  for (const path of [NAMESPACE, GPU])
    t.equal(await ask(a, `${path}?resourceVersion=0`), '200', `${path}, from a cache`);
  t.equal(await ask(a, UNKNOWN), RETRY);
  t.match((await a.uvip.request('/readyz')).text, '[-]etcd', "the apiserver's own diagnosis is passed on");
  t.match((await a.sidecar.admin('/readyz')).text, 'no apiserver is healthy');
  t.equal((await a.sidecar.admin('/livez')).status, 200, 'restarting the sidecar would not help');
  t.match(warnings(), { length: 2 }, 'one line for each apiserver');
  t.match(warnings().join('\n'), /apiserver is unhealthy: \/readyz answered 500: etcd/);

  await cluster.etcd.start();
  await healed();
  t.equal(await write(a), '201');
});

t.test('none of this showed a bug', async (t) => t.same(bugsLogged(cluster.nodes), []));
