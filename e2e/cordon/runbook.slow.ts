// The runbook of docs/upgrade.md on three nodes, behind HAProxy and under load: cordon, upgrade, try, uncordon.
import { setTimeout as sleep } from 'node:timers/promises';
import t from 'tap';
import { asVersion } from '../../testing/clients/answers.ts';
import { checkSidecars } from '../../testing/control-plane/check-sidecars.ts';
import { CONFIG_MAPS, CRDS, NAMESPACE, widgets } from '../../testing/fixtures/faults.ts';
import { CONTAINER } from '../../testing/fixtures/version-skew.ts';
import { eventually, needs, NEW, OLD, startCluster, type Node } from '../../testing/index.ts';
import { startHaproxy } from '../../testing/programs/haproxy.ts';
import { runUvip } from '../../testing/programs/uvip.ts';
import { startWebhook } from '../../testing/stand-ins/webhook.ts';
import { operatorShell } from '../steps/shell.ts';
import { documentedBlocks } from '../kubeadm/docs.ts';

const cluster = await startCluster(t, { servers: [{ version: OLD }, { version: OLD }, { version: OLD }], audit: true });
const [a, b, c] = cluster.nodes;
const uvip = (...args: string[]) => runUvip(c.uvip.kubeconfig(), args);
const newObject = { metadata: { generateName: 'load-' } };
const watchesOn = async ({ sidecar }: Node, route: string) => (await sidecar.metrics()).sum('uvip_watches', { route });

t.test('cordon waits for the writes in flight, moves the watches, and outlives restarts', async (t) => {
  const webhook = await startWebhook(t, cluster);
  await webhook.guard('slow', '/admit', ['configmaps']);
  const slow = '/api/v1/namespaces/slow/configmaps';
  webhook.judge = () => 'deny';
  await eventually(
    'the webhook',
    async () => (await a.direct.request(slow, { method: 'POST', body: newObject })).status === 400,
  );
  webhook.allowAll();
  const { metadata } = await a.uvip.get(CONFIG_MAPS);
  const watch = await a.uvip.watch(`${CONFIG_MAPS}?watch=1&resourceVersion=${metadata.resourceVersion}`);

  t.match(await uvip('cordon', 'nobody'), { code: 1, stderr: /no Lease names .*"nobody".*a, b, c/ });
  t.match(await uvip('cordon', 'a'), {
    code: 0,
    stdout: 'a is cordoned, and its writes have ended. Confirmed by: a, b, c.',
  });
  const { items } = await a.direct.get(
    '/apis/coordination.k8s.io/v1/namespaces/kube-system/leases?labelSelector=uvip.io/cordon',
  );
  await eventually('the watch to move', () => watchesOn(a, 'peer'));
  t.has(await uvip('uncordon', 'a'), { code: 0 });

  const { caught, release } = webhook.catchNext(() => true);
  const writing = a.uvip.request(slow, { method: 'POST', body: newObject });
  await caught;
  // The command would first take up to 12 s to see a peer in service, and the apiserver gives a webhook only 10 s.
  const { name, labels, annotations } = items[0].metadata;
  await b.direct.create('/apis/coordination.k8s.io/v1/namespaces/kube-system/leases', {
    metadata: { name, labels, annotations },
  });
  t.match(await uvip('cordon', 'a', '--timeout=4s'), { code: 1, stderr: /writes in flight there: a \(uvip [^,]*$/ });
  release();
  t.same([(await writing).status, (await uvip('cordon', 'a')).code], [201, 0]);

  const created = await a.uvip.request(CONFIG_MAPS, { method: 'POST', body: newObject });
  t.match(created.headers['x-uvip-served-by'], /^[bc]; reason=cordoned$/);
  await eventually('the watch to go on', () => watch.events.length === 1 && !watch.outcome);
  watch.close();

  await a.sidecar.restart();
  await cluster.converged();
  t.match((await a.uvip.request(NAMESPACE)).headers['x-uvip-served-by'], /reason=cordoned/, 'after a restart');
  t.equal(await cluster.servedBy(await a.uvip.request('/readyz')), 'a', 'it still answers for its own health');
});

t.test('the last apiserver in service is refused', async (t) => {
  t.has(await uvip('cordon', 'b'), { code: 0 });
  const [refused, status] = await Promise.all([uvip('cordon', 'c'), uvip('status')]);
  t.match(refused, { code: 1, stderr: 'c is the last apiserver in service' });
  t.match(status, { code: 3, stdout: /^a .* healthy,cordoned [^]*^b has been cordoned since [^]*NOT SAFE/m });
  for (const { name } of [a, b]) t.has(await uvip('uncordon', name), { code: 0 });
  t.equal(await cluster.servedBy(await a.uvip.request(NAMESPACE)), 'a');
});

/** Writes and reads without a retry, through each sidecar and through the balancer. `failures` has all that went wrong. */
function startLoad(custom: ReturnType<typeof widgets>) {
  const load = { failures: [] as string[], rounds: 0, stop: () => (over.abort(), running) };
  const over = new AbortController();
  const objects = [
    [CONFIG_MAPS, newObject],
    [`${NAMESPACE}/pods`, { ...newObject, spec: { containers: [CONTAINER] } }],
    [custom.path, { ...custom.object(''), ...newObject }],
  ] as const;
  const running = Promise.all(
    [cluster.balancer, a.uvip, b.uvip, c.uvip].map(async (via) => {
      for (; !over.signal.aborted; load.rounds++) {
        for (const [collection, object] of objects) {
          try {
            const path = `${collection}/${(await via.create(collection, object)).metadata.name}`;
            await via.patch(path, { metadata: { labels: { touched: 'yes' } } });
            await via.update(path, await via.get(path));
            await via.delete(path);
          } catch (error) {
            load.failures.push(String(error));
          }
        }
        await sleep(600);
      }
    }),
  );
  return load;
}

const [ASK, CORDON, TRY, UNCORDON] = documentedBlocks('upgrade', 'For each node');

function run(commands: string, { name }: Node): Promise<string> {
  const env = { NODE: name, KUBECONFIG: cluster.balancer.kubeconfig(), TMPDIR: cluster.site.dir };
  return operatorShell(commands, { env });
}

t.test('an upgrade by the runbook fails no request', needs('haproxy', 'curl'), async (t) => {
  await startHaproxy(cluster);
  const custom = widgets();
  await a.uvip.create(CRDS, custom.crd);
  const load = startLoad(custom);
  t.teardown(load.stop);

  // The third node stays old, to keep CI short. The kubeadm suite upgrades every node by the same commands.
  for (const node of [a, b]) {
    await run(ASK + CORDON, node);
    const since = new Date().toISOString();
    // It is killed, which is harder on writes in flight than what kubeadm does.
    await node.apiserver.stop();
    node.apiserver.launch({ version: NEW });
    t.match(await run(TRY, node), new RegExp(`"gitVersion": "v${NEW}[^]*"name": "try"[^]*PASSED`));
    const patched = node.apiserver
      .auditEvents()
      .filter(({ verb, objectRef }) => verb === 'patch' && objectRef?.name?.startsWith('load-'));
    t.same(
      patched.filter(({ stageTimestamp }) => stageTimestamp > since),
      [],
      'it has had none of the load',
    );
    await run(UNCORDON, node);
  }

  const servers = new Set<string>();
  for (let connection = 0; connection < 16; connection++) {
    const http2 = c.uvip.connect();
    const lists = await Promise.all(
      [1, 2, 3, 4].map(() => c.uvip.request(`${CONFIG_MAPS}?resourceVersion=0`, { http2, ...asVersion(NEW) })),
    );
    servers.add([...new Set(lists.map(({ headers }) => headers['x-uvip-served-by'][0]))].join());
    http2.close();
  }
  t.same(servers, new Set(['a', 'b']), 'connections are spread over the new servers, and each keeps to one');

  await load.stop();
  t.same(load.failures, []);
  t.ok(load.rounds > 40, `${load.rounds * 15} requests`);
});

checkSidecars(t, cluster);
