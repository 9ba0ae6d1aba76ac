// An apiserver loses etcd by a real partition, and regains it. `b` is the node that is cut off.
import { setTimeout as sleep } from 'node:timers/promises';
import t from 'tap';
import { outcome } from '../../testing/clients/answers.ts';
import { CONFIG_MAPS } from '../../testing/fixtures/faults.ts';
import { runInOwnNetwork } from '../../testing/fixtures/own-network.ts';
import { Widgets } from '../../testing/fixtures/widgets.ts';
import { eventually, grant } from '../../testing/index.ts';
import { ControlPlane } from './control-plane.ts';
import { during } from './during.ts';

runInOwnNetwork();

const OUTAGE_MS = 35_000;
const plane = await ControlPlane.create();
t.teardown(() => plane.stop({ keepLogs: !t.passing() }));
await plane.start();
const [a, b] = plane.nodes;

t.test('no answer goes back in time when an apiserver regains etcd', async (t) => {
  const rules = [{ apiGroups: [''], resources: ['configmaps'], verbs: ['list'] }];
  const [revoked, granted] = await Promise.all(['revoked', 'granted'].map((user) => plane.site.ca.issue({ user })));
  const list = async (as) => outcome(await b.uvip.request(`${CONFIG_MAPS}?resourceVersion=0`, { as }));
  await grant(a.uvip, 'revoked', rules);
  await eventually('the user to be let in', async () => (await list(revoked)) === '200');

  plane.network.separate(b.host, [b.etcdHost]);
  const outage = sleep(OUTAGE_MS);
  await b.sidecar.sees('b', false);
  await a.uvip.delete('/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/revoked');
  await grant(a.uvip, 'granted', rules);
  await a.uvip.create(CONFIG_MAPS, { metadata: { name: 'fresh' } });
  const widgets = new Widgets('fresh');
  await widgets.install(a.uvip);
  await widgets.apply(a.uvip, 'live');
  await outage;

  const get = (path: string) => async () => outcome(await b.uvip.request(path));
  const steps = [
    () => list(revoked),
    () => list(granted),
    get(widgets.path('live')),
    get(`${CONFIG_MAPS}/fresh?resourceVersion=0`),
  ];
  const answers = await during(async () => {
    plane.network.heal();
    await plane.converged();
    await eventually(
      'its own apiserver to serve',
      async () => !(await b.uvip.request(CONFIG_MAPS)).headers['x-uvip-served-by'],
    );
  }, steps);
  t.same(answers, [['403'], ['200'], ['200'], ['200']]);
});
