import t from 'tap';
import { eventually, NEW_SERVER, OLD_SERVER, SKEW, startCluster } from '../testing/index.ts';
import { survivingDependents, withMovedController } from '../testing/clients/moved-controller.ts';

const cluster = await startCluster(t, { servers: [OLD_SERVER, NEW_SERVER] });
const [old, upgraded] = cluster.nodes;
const api = upgraded.direct;

/** Deletes a namespace that holds a ResourceClaim, and gives the claims that etcd still has afterwards. */
async function claimsLeftBehind(namespace) {
  const { path, object } = SKEW.resourceClaims;
  await api.create('/api/v1/namespaces', { metadata: { name: namespace } });
  await api.create(path.replace('/default/', `/${namespace}/`), object('claim'));
  await api.delete(`/api/v1/namespaces/${namespace}`);
  await eventually('the namespace to go', async () => !(await cluster.etcd.get(`/registry/namespaces/${namespace}`)));
  const claims = await cluster.etcd.list(`/registry/resourceclaims/${namespace}/`);
  return claims.map((claim) => claim.key);
}

function moveControllerManager(route) {
  return withMovedController(cluster, upgraded[route], old[route], () =>
    Promise.all([survivingDependents(api, route, 10), claimsLeftBehind(route)]),
  );
}

t.test('without uvip, a controller manager moved to the old server destroys and leaks objects', async (t) => {
  const [dependents, claims] = await moveControllerManager('direct');
  t.equal(dependents, 0, 'the dependents of live owners are deleted');
  t.same(claims, ['/registry/resourceclaims/direct/claim'], 'the claim outlives its namespace');
});

t.test('through uvip, the same move loses nothing and leaves nothing behind', async (t) => {
  const [dependents, claims] = await moveControllerManager('uvip');
  t.equal(dependents, 10, 'every dependent of a live owner is kept');
  t.same(claims, [], 'the claim goes with its namespace');
});
