// `uvip status --watch` while nodes go, join and are forgotten, at the pace of their Leases.
import t from 'tap';
import { NEW_SERVER, OLD_SERVER, SKEW, startCluster } from '../../testing/index.ts';
import { nameOf, status, watch } from './commands.ts';

/** Longer than it takes to see that a server has stopped, so that there is a time when it is down and remembered. */
const SHORT_MEMORY = { flags: ['--peer-memory=35s'] };
const cluster = await startCluster(t, { servers: [OLD_SERVER, { ...NEW_SERVER, sidecar: SHORT_MEMORY }] });
const [a, b] = cluster.nodes;
const watchOfA = watch(t, a.uvip.kubeconfig(), 'text');
const watchOfB = watch(t, b.direct.kubeconfig(), 'json');

t.test('--watch outlasts the server that it asks', async (t) => {
  await watchOfB.next('a safe verdict', ({ safe }) => safe);
  await Promise.all([b.apiserver.stop(), b.sidecar.stop()]);
  const away = await watchOfB.next('the loss of the API', ({ apiservers }) => apiservers.length === 0);
  t.match(away, { safe: false, verdict: 'unknown', problems: [/the Leases can't be read/] });
  const c = await cluster.addNode({ ...NEW_SERVER, sidecar: SHORT_MEMORY });
  await Promise.all([b, c].map((node) => node.apiserver.start().then(() => node.sidecar.start())));
  await watchOfB.next('three healthy nodes', ({ safe, apiservers }) => safe && apiservers.length === 3);
  t.has(await watchOfA.stop(), { code: 0, stderr: '' });
});

t.test('the last old node is replaced by one of another name, with no manual step', async (t) => {
  const stoppedAt = Date.now();
  await Promise.all([a.apiserver.stop(), a.sidecar.stop()]);
  const down = await watchOfB.next('the outage of a', ({ apiservers }) => apiservers[0]?.down?.since);
  t.has(down, { safe: false, apiservers: [{ safe: true }, { safe: false }, { safe: false }] });
  t.strictSame(
    down.apiservers.map((server) => server.unavailableWhileDown),
    [[nameOf(SKEW.leaseCandidates)], [], []],
    'what is lost is listed once',
  );
  const { since, forgetAt } = down.apiservers[0].down;
  t.ok(Date.parse(since) > stoppedAt - 60_000 && Date.parse(since) < Date.parse(forgetAt), `${since} to ${forgetAt}`);

  await watchOfB.next('a to be forgotten', ({ apiservers }) => apiservers[0]?.forgotten);
  t.equal((await b.uvip.request(SKEW.leaseCandidates.path)).status, 404);
  const [text, counted] = await Promise.all([
    status(b.uvip.kubeconfig(), '--timeout=1m'),
    status(b.uvip.kubeconfig(), '--timeout=1m', '--apiservers=3'),
  ]);
  t.match(text, { code: 0, stdout: /^a has been forgotten/m });
  t.notMatch(text.stdout, '503');
  t.match(counted, { code: 3, stdout: /3 apiservers were expected, but 2/ });

  t.has(await watchOfB.stop(), { code: 0, stderr: '' });
  const printed = watchOfB.all().map((update) => JSON.stringify(update));
  t.same(
    printed.filter((update, i) => update === printed[i - 1]),
    [],
    'only changes were printed',
  );
});
