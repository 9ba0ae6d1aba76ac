// Leases that look fine and aren't. `a` is old and `b` is new.
import t from 'tap';
import { LEASES_PATH } from '../../src/control/cluster/leases/format.ts';
import { aggregatedResources, outcome, RETRY } from '../../testing/clients/answers.ts';
import { checkSidecars } from '../../testing/control-plane/check-sidecars.ts';
import { CONFIG_MAPS, UNKNOWN } from '../../testing/fixtures/faults.ts';
import { eventually, NEW_SERVER, OLD_SERVER, SKEW, startCluster } from '../../testing/index.ts';
import { runUvip } from '../../testing/programs/uvip.ts';
import { leasePath, plantLease, startImpostor } from '../../testing/stand-ins/peers.ts';

const GPU = `${SKEW.deviceClasses.path}/gpu`;
const CATALOG = ['version', 'git-version', 'resources', 'feature-gates'].map((name) => `uvip.io/${name}`);

const cluster = await startCluster(t, { servers: [OLD_SERVER, NEW_SERVER] });
const [a, b] = cluster.nodes;
await b.direct.create(SKEW.deviceClasses.path, SKEW.deviceClasses.object('gpu'));

const ask = async (path: string) => outcome(await a.uvip.request(path));
const status = () => runUvip(a.uvip.kubeconfig(), ['status']);

async function catalogOf(hostname: string) {
  const { annotations } = (await a.direct.get(leasePath(hostname))).metadata;
  return Object.fromEntries(CATALOG.map((key) => [key, annotations[key]]));
}

/** Events come in order, so a sidecar that obeys a new cordon has had the time to see every earlier Lease too. */
async function sidecarsHaveLooked() {
  for (const command of ['cordon', 'uncordon']) await runUvip(a.uvip.kubeconfig(), [command, 'b']);
}

t.test("a stray Lease changes no answer, isn't probed, and can be deleted", async (t) => {
  const impostor = await startImpostor(t, cluster, await b.issueServingPair(), (_request, response) => response.end());
  const before = await aggregatedResources(a.uvip);
  const later = { ...(await catalogOf('b')), 'uvip.io/version': '1.99', 'uvip.io/git-version': 'v1.99.0' };
  await plantLease(a.direct, 'stray', impostor.host, later);
  await sidecarsHaveLooked();

  const { status: code, headers } = await a.uvip.request(CONFIG_MAPS, {
    method: 'POST',
    body: { metadata: { name: 'x' } },
  });
  t.same([code, headers.warning, await ask(UNKNOWN)], [201, undefined, '404']);
  t.same(await aggregatedResources(a.uvip), before);
  t.equal((await a.sidecar.metrics()).find('uvip_apiserver_info').length, 2);
  t.match(await status(), { code: 0 });
  t.equal(impostor.connections, 0);

  await a.direct.delete(leasePath('stray'));
  await sidecarsHaveLooked();
  t.equal((await a.direct.get(`${LEASES_PATH}?labelSelector=uvip.io/sidecar`)).items.length, 2);
});

t.test("an older catalog in a running peer's Lease takes nothing away", async (t) => {
  await b.sidecar.stop();
  await a.sidecar.sees('b', false);
  await a.direct.patch(leasePath('b'), { metadata: { annotations: await catalogOf('a') } });
  await eventually('the conflict to be reported', async () => {
    return (await a.direct.get(leasePath('a'))).metadata.annotations['uvip.io/report'].includes('conflict');
  });
  t.equal(await ask(GPU), RETRY);
  t.match(await status(), { code: 3, stdout: /b: its sidecar's Lease says \S+ and lacks resources/ });
  await b.sidecar.start();
  await eventually('its resources to be served again', async () => (await ask(GPU)) === '200');
});

t.test("a second sidecar with a's hostname is no reason for a 404", async (t) => {
  await b.sidecar.stop();
  await a.direct.delete(leasePath('b'));
  await a.sidecar.restart();
  b.sidecar.launch({ flags: ['--hostname-override=a'] });
  await eventually(
    'the rival to be seen',
    async () => (await a.sidecar.metrics()).find('uvip_apiserver_info').length > 2,
  );
  t.match(await status(), { code: 3, stdout: /a at \S+: it claims the hostname a, which another sidecar has/ });
  t.equal(await ask(GPU), RETRY);
  t.equal(outcome(await b.uvip.request(SKEW.leaseCandidates.path)), RETRY, 'nor the other way round');
});

checkSidecars(t, cluster);
