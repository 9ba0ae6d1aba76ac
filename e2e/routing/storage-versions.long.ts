// Routing with the StorageVersion API on, going and coming. The other routing tests run without it.
import t from 'tap';
import { outcome, RETRY } from '../../testing/clients/answers.ts';
import { eventually, NEW, NEW_SERVER, OLD, OLD_SERVER, SKEW, startCluster } from '../../testing/index.ts';
import { runScenarios } from '../scenarios/index.ts';

const STORAGE_VERSIONS = '/apis/internal.apiserver.k8s.io/v1alpha1/storageversions';
const UNKNOWN = '/apis/nothing.example.com/v1/things';

const cluster = await startCluster(t, {
  servers: [OLD_SERVER, { ...NEW_SERVER, sidecar: false }],
  storageVersionApi: true,
});
const [a, b] = cluster.nodes;

const ask = async (path) => outcome(await a.uvip.request(path));
const answers = (path, expected) => eventually(`${expected} for ${path}`, async () => (await ask(path)) === expected);

t.test('what only an apiserver without a sidecar stores is 503, not 404', async (t) => {
  await answers(UNKNOWN, '404');
  t.equal(await ask(SKEW.deviceClasses.path), RETRY);
  t.equal(await ask(`${SKEW.volumeAttributesClasses.path}/any`), RETRY);
  t.equal(await ask(SKEW.leaseCandidates.path), '200');
});

t.test('the API goes and comes back without a restart of the sidecar', async (t) => {
  const { pid } = a.sidecar;
  await a.apiserver.restart({ storageVersionApi: false });
  await cluster.converged();
  t.equal((await a.direct.request(STORAGE_VERSIONS)).status, 404, 'it is off');
  t.equal(await ask(SKEW.leaseCandidates.path), '200');
  await answers(UNKNOWN, '404');

  // An entry made meanwhile can only be learned by reading the API again.
  const entries = (await b.direct.get(`${STORAGE_VERSIONS}/resource.k8s.io.deviceclasses`)).status.storageVersions;
  const version = 'later.example.com/v1';
  const entry = { encodingVersion: version, decodableVersions: [version], servedVersions: [version] };
  const created = await b.direct.create(STORAGE_VERSIONS, { metadata: { name: 'later.example.com.things' }, spec: {} });
  const status = {
    storageVersions: [{ ...entry, apiServerID: entries[0].apiServerID }],
    commonEncodingVersion: version,
  };
  await b.direct.update(`${STORAGE_VERSIONS}/later.example.com.things/status`, { ...created, status });
  t.equal(await ask(`/apis/${version}/things`), '404');

  await a.apiserver.restart({ storageVersionApi: true });
  await cluster.converged();
  await answers(UNKNOWN, '404');
  await answers(`/apis/${version}/things`, RETRY);
  t.equal(await ask(SKEW.deviceClasses.path), RETRY);
  t.equal(a.sidecar.pid, pid);
});

t.test('once that apiserver has a sidecar, it gets the traffic', async (t) => {
  await b.sidecar.start();
  await cluster.converged();
  t.equal(await ask(SKEW.deviceClasses.path), '200');
  t.equal(await ask('/apis/later.example.com/v1/things'), '404', 'its own discovery outranks its entries');
});

runScenarios(t, {
  old: { version: OLD, kubeconfig: a.uvip.kubeconfig() },
  upgraded: { version: NEW, kubeconfig: b.uvip.kubeconfig() },
});
