// Three servers go to the new release and back, 90 s apart, behind sidecars that stay up.
import { setTimeout as sleep } from 'node:timers/promises';
import t from 'tap';
import { asVersion } from '../../testing/clients/answers.ts';
import { DecodedWatch } from '../../testing/clients/watch-decoder.ts';
import { checkSidecars } from '../../testing/control-plane/check-sidecars.ts';
import { eventually, NEW, OLD, startCluster } from '../../testing/index.ts';
import { startLeader } from '../../testing/workloads/leader.ts';
import { CBOR, WatchedCollections, watchesAreHome } from '../../testing/workloads/watches.ts';

/** What the manual asks for between restarts. It is the scenario's own pace, not a wait for something. */
const APART_MS = 90_000;
/** Without this, as on `b` and in kubeadm's default, an apiserver that gets SIGTERM leaves its watches open. */
const ENDS_WATCHES = '--shutdown-watch-termination-grace-period=1s';
/** A controller manager lists these when they first appear, restart or not. */
const NEW_APIS = /^resource\.k8s\.io\/|\/volumeattributesclasses$/;

const cluster = await startCluster(t, {
  servers: [[ENDS_WATCHES], [], [ENDS_WATCHES]].map((flags) => ({ version: OLD, flags: [CBOR, ...flags] })),
  etcd: { progressSeconds: 5, streamingLists: true },
  audit: true,
});
const [a, b, c] = cluster.nodes;

t.test('an upgrade and its rollback end no watch, and cost a controller manager no list', async (t) => {
  const watched = await WatchedCollections.create(cluster, c.uvip);
  t.teardown(() => watched.close());
  // Both talk to their own node, as kubeadm has it.
  const through = await startLeader(cluster, 'through-uvip', a.uvip, b.uvip);
  const direct = await startLeader(cluster, 'direct', a.direct, b.uvip);
  t.teardown(() => Promise.all([through.daemon.stop(), direct.daemon.stop()]));

  for (const node of cluster.nodes) await watched.open(node);
  await watched.open(a, { headers: { ...asVersion(NEW).headers, 'user-agent': 'new-client' } });
  const quiet: DecodedWatch[] = [];
  for (const { uvip } of cluster.nodes) {
    for (const path of ['/api/v1/limitranges', '/apis/example.com/v1/namespaces/default/widgets']) {
      const { resourceVersion } = (await uvip.get(path)).metadata;
      for (const query of [`&resourceVersion=${resourceVersion}`, '']) {
        quiet.push(new DecodedWatch(await uvip.open(`${path}?watch=1${query}`, { http2: true })));
      }
    }
  }
  t.teardown(() => quiet.forEach(({ response }) => response.close()));
  await watched.writeDuring(() => sleep(APART_MS), 2000);

  const newClientsOn = (node) =>
    node.apiserver
      .auditEvents()
      .filter(
        ({ userAgent, stage, requestURI }) =>
          userAgent === 'new-client' && stage === 'ResponseStarted' && !requestURI.endsWith('timeoutSeconds=1'),
      ).length;
  for (const [node, version, signal] of [
    [a, NEW, 'SIGTERM'],
    [b, NEW, 'SIGKILL'],
    [c, NEW, 'SIGTERM'],
    [a, OLD, 'SIGKILL'],
    [b, OLD, 'SIGTERM'],
    [c, OLD, 'SIGKILL'],
  ] as const) {
    const step = `${node.name} to ${version} by ${signal}`;
    const next = sleep(APART_MS);
    const stayOld = cluster.nodes.filter(
      (other) => (other === node ? version : other.apiserver.settings.version) === OLD,
    );
    const newStaysUp = cluster.nodes.some((other) => other !== node && other.apiserver.settings.version === NEW);
    const before = stayOld.map(newClientsOn);

    await watched.writeDuring(() => node.apiserver.restart({ version }, signal).then(() => cluster.converged()), 200);
    await watched.writeDuring(() => next, 2000);
    await watched.check(t, step);
    t.same(
      quiet.filter(({ outcome, events }) => outcome || events.length > 0).map(({ events }) => events),
      [],
      'quiet watches go on',
    );
    t.same(
      through.relists().filter((resource) => !NEW_APIS.test(resource)),
      [],
      'no list',
    );
    t.ok(await through.stillLeads());
    t.ok(
      !newStaysUp || String(stayOld.map(newClientsOn)) === String(before),
      `no ${NEW} client moved to ${OLD} while it had a choice`,
    );
  }

  for (const node of cluster.nodes) await watchesAreHome(node, 150_000);
  const relists = () => direct.relists().filter((resource) => !NEW_APIS.test(resource)).length;
  // If its apiserver takes over ten seconds to restart, it exits before it can list anything.
  const lostLease = () => direct.daemon.output().includes('leaderelection lost');
  await eventually('the other to list again or lose its Lease', () => relists() > 0 || lostLease());
  t.comment(`Without uvip it ${lostLease() ? 'lost its Lease and exited' : 'kept running'}.`);
  t.comment(
    `LISTs because of six restarts: 0 through uvip, ${relists()} without. Each made about ${direct.listsAtStart} at its start.`,
  );
});

checkSidecars(t, cluster);
