// Watches of every form outlive each fault. `a` is old, `b` and `c` are new, and `c` is never disturbed.
import t from 'tap';
import { asVersion } from '../../testing/clients/answers.ts';
import { checkSidecars } from '../../testing/control-plane/check-sidecars.ts';
import { eventually, NEW, OLD, startCluster } from '../../testing/index.ts';
import { CBOR, WatchedCollections, watchesAreHome } from '../../testing/workloads/watches.ts';

const flags = [CBOR, '--feature-gates=WatchList=true'];
const cluster = await startCluster(t, {
  servers: [
    { version: OLD, flags },
    { version: NEW, flags },
    { version: NEW, flags },
  ],
  etcd: { streamingLists: true },
  audit: true,
});
const [a, b, c] = cluster.nodes;
const watched = await WatchedCollections.create(cluster, c.uvip);
const resumes = async (node, cause?) =>
  (await node.sidecar.metrics()).sum('uvip_watch_resumes_total', cause && { cause });
const count = async (node, route) => (await node.sidecar.metrics()).sum('uvip_watches', { route });

/** Every server has been asked for widgets since its start, so that its cache of them has begun. */
async function cachesAreWarm() {
  for (const { name, direct } of cluster.nodes) {
    const isWarm = async () =>
      /^apiserver_watch_cache_initializations_total\{.*widgets/m.test((await direct.request('/metrics')).text);
    await eventually(`${name} to cache widgets`, isWarm);
  }
}

t.test('the local apiserver', async (t) => {
  t.teardown(() => watched.close());
  await watched.open(a, { streamingLists: true });
  await cachesAreWarm();
  const total = watched.watches.length;

  await watched.writeDuring(() => a.apiserver.stop('SIGKILL'));
  await watched.check(t, 'after SIGKILL');
  t.equal(await count(a, 'peer'), total);
  await watched.writeDuring(async () => {
    await a.apiserver.start({ flags: [...flags, '--shutdown-watch-termination-grace-period=1s'] });
    await watchesAreHome(a);
  }, 500);
  await watched.check(t, 'back on their own node');
  t.equal(await resumes(a, 'rebalance'), total);

  await watched.writeDuring(async () => {
    a.apiserver.freeze();
    await eventually('the watches to leave', async () => (await count(a, 'peer')) === total);
  }, 200);
  await watched.check(t, 'while it is frozen');
  await watched.writeDuring(async () => {
    a.apiserver.thaw();
    await watchesAreHome(a);
  }, 500);
  await watched.check(t, 'after it has thawed');

  await watched.writeDuring(() => a.apiserver.stop('SIGTERM'));
  await watched.check(t, 'after SIGTERM');
  await a.apiserver.start();
  await cluster.converged();
});

t.test('a peer or its sidecar, for a client that the local apiserver is too old for', async (t) => {
  t.teardown(() => watched.close());
  await watched.open(a, { streamingLists: true, headers: { ...asVersion(NEW).headers, 'user-agent': 'new-client' } });
  await cachesAreWarm();
  const onB = async () => (await b.sidecar.metrics()).sum('uvip_requests_in_flight', { kind: 'watch' });

  /** Watches leave `c` only if it fails, so they are brought to `b` by a moment without `c`'s sidecar. */
  async function bringToB() {
    await cluster.converged();
    await cachesAreWarm();
    await watched.check(t, 'before the fault');
    await c.sidecar.restart(undefined, 'SIGTERM');
    await eventually('the watches to be on b', async () => (await onB()) >= watched.watches.length);
    await cluster.converged();
  }

  await bringToB();
  await watched.writeDuring(() => b.sidecar.stop('SIGKILL'));
  await watched.check(t, "after the peer's sidecar was killed");
  await b.sidecar.start();

  await bringToB();
  await watched.writeDuring(async () => {
    b.sidecar.freeze();
    await a.sidecar.sees('b', false);
  }, 200);
  await watched.check(t, "while the peer's sidecar is frozen");
  b.sidecar.thaw();

  await bringToB();
  const before = await resumes(a);
  await watched.writeDuring(() => b.apiserver.stop('SIGKILL'));
  await watched.check(t, "after the peer's apiserver was killed");
  t.same(
    [(await resumes(a)) - before, await resumes(b)],
    [watched.watches.length, 0],
    'each was resumed once, by the first sidecar',
  );

  const served = a.apiserver
    .auditEvents()
    .filter(({ userAgent, requestURI }) => userAgent === 'new-client' && !requestURI.endsWith('timeoutSeconds=1'));
  t.same(served, [], `none was ever on ${OLD}`);
  // Or its sidecar's own watches would stay open through a peer.
  await b.sidecar.stop();
});

checkSidecars(t, cluster);
