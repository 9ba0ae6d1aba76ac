// When a watch must end, and what real clients make of a restart. `a` is old and `b` is new.
import t from 'tap';
import { DecodedWatch } from '../../testing/clients/watch-decoder.ts';
import { checkSidecars } from '../../testing/control-plane/check-sidecars.ts';
import { CONFIG_MAPS, CRDS, widgets } from '../../testing/fixtures/faults.ts';
import { eventually, grant, NEW_SERVER, OLD_SERVER, SKEW, startCluster } from '../../testing/index.ts';
import { startLeader } from '../../testing/workloads/leader.ts';

const cluster = await startCluster(t, { servers: [OLD_SERVER, NEW_SERVER], audit: true });
const [a, b] = cluster.nodes;
const custom = widgets();
await b.uvip.create(CRDS, custom.crd);

const ends = async (node, cause) => (await node.sidecar.metrics()).sum('uvip_watch_ends_total', { cause });
const touch = (endpoint) => endpoint.create(CONFIG_MAPS, { metadata: { generateName: 'event-' } });

async function watch(endpoint, path, query = '', options = {}) {
  const { metadata } = await endpoint.get(path);
  const open = () => endpoint.open(`${path}?watch=1&resourceVersion=${metadata.resourceVersion}${query}`, options);
  const response = await eventually('a 200', () => open().then((opened) => opened.status === 200 && opened));
  return new DecodedWatch(response);
}

t.test('a watch that the apiserver ends on purpose ends for the client', async (t) => {
  const timed = await watch(a.uvip, CONFIG_MAPS, '&timeoutSeconds=1');
  const hopped = await watch(a.uvip, custom.path, '', {
    headers: { 'x-kubernetes-client-version': NEW_SERVER.version },
  });
  const local = await watch(a.uvip, custom.path);
  await b.uvip.patch(custom.crdPath, { spec: { names: { shortNames: ['wd'] } } });
  await eventually('them to end', () => timed.outcome && hopped.outcome && local.outcome);
  t.same([timed.outcome, hopped.outcome, local.outcome], ['ended', 'ended', 'ended']);
  t.same([await ends(a, 'timeout'), await ends(a, 'apiserver')], [1, 2]);
});

t.test('a watch without a version works where etcd is too old for streaming lists', async (t) => {
  const { metadata } = await touch(b.direct);
  const path = `${CONFIG_MAPS}?watch=1&fieldSelector=metadata.name=${metadata.name}`;
  const first = async (endpoint, query) => {
    const opened = await endpoint.watch(path + query);
    const event = await eventually('an event', () => opened.events[0]);
    opened.close();
    return event.type;
  };
  t.equal(await first(b.direct, '&allowWatchBookmarks=true'), 'ERROR', 'the bookmarks that uvip adds would break it');
  t.equal(await first(b.uvip, ''), 'ADDED');
});

t.test('a restart costs a controller manager no list, and a revoked user their watch', async (t) => {
  await grant(b.direct, 'alice', [{ apiGroups: [''], resources: ['configmaps'], verbs: ['watch'] }]);
  const revoked = await watch(a.uvip, CONFIG_MAPS, '', { as: cluster.users.alice });
  const leader = await startLeader(cluster, 'leader', a.uvip, b.direct);
  t.teardown(() => leader.daemon.stop());
  // The first bookmark of a custom resource comes after a minute, and so would its first version that `b` can serve.
  await b.uvip.create(custom.path, custom.object('recent'));
  await b.direct.delete('/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/alice');
  const asAlice = { as: cluster.users.alice };
  await eventually(
    'her rights to be gone',
    async () => (await b.direct.request(`${CONFIG_MAPS}?watch=1&timeoutSeconds=1`, asAlice)).status === 403,
  );

  await a.apiserver.stop('SIGKILL');
  const { metadata } = await touch(a.uvip);
  t.equal(await eventually('her watch to end', () => revoked.outcome), 'ended');
  t.notOk(revoked.events.some(({ resourceVersion }) => resourceVersion === metadata.resourceVersion));
  t.equal(await ends(a, 'denied'), 1);

  const late = await startLeader(cluster, 'latecomer', a.uvip, b.direct);
  t.ok(await late.stillLeads(), 'another one starts through the peer meanwhile');
  await late.daemon.stop();

  await a.apiserver.start();
  await cluster.converged();
  await a.uvip.create(custom.path, custom.object('after'));
  t.ok(await leader.stillLeads());
  // Only `a` has LeaseCandidates, and it has lost their history.
  t.same(
    leader.relists().filter((resource) => !resource.endsWith('/leasecandidates')),
    [],
  );
  t.ok(leader.listsAtStart > 50, `it made ${leader.listsAtStart} lists at its start`);
});

t.test('a watch waits for the only server of its resource, and a new one gets 429', async (t) => {
  const waiting = await watch(a.uvip, SKEW.deviceClasses.path, '', { http2: true });
  await b.apiserver.stop('SIGKILL');
  await eventually('it to wait', async () => (await a.sidecar.metrics()).sum('uvip_watches', { route: 'none' }) === 1);
  for (const node of [a, b]) {
    const { status, headers } = await node.uvip.request(`${SKEW.deviceClasses.path}?watch=1`);
    t.same([status, headers['retry-after']], [429, '1']);
  }
  await touch(a.uvip);
  t.equal(waiting.outcome, undefined);
  await b.apiserver.start();
  t.equal(await eventually('it to end', () => waiting.outcome), 'ended');
  t.match(
    waiting.events,
    [{ type: 'ERROR', object: { code: 410 } }],
    "with the server's own word that it has no history",
  );
  await cluster.converged();
});

t.test('with --resume-watches=false, a killed apiserver still ends a watch cleanly', async (t) => {
  await a.sidecar.restart({ flags: ['--resume-watches=false'] });
  const watches = [await watch(a.uvip, CONFIG_MAPS), await watch(a.uvip, CONFIG_MAPS, '', { http2: true })];
  await a.apiserver.stop('SIGKILL');
  await eventually('them to end', () => watches.every(({ outcome }) => outcome));
  t.same(
    watches.map(({ outcome }) => outcome),
    ['ended', 'ended'],
  );
  t.equal(await ends(a, 'not-resumable'), 2);
  // Or its own watches would stay open through the peer.
  await a.sidecar.stop();
});

checkSidecars(t, cluster);
