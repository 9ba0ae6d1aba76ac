import t from 'tap';
import { newStorageVersion, statusWithEntry } from '../../../src/crd/storageversion/format.ts';
import { Publisher } from '../../../src/crd/storageversion/publisher.ts';
import { client, reply } from '../fake-cluster.ts';
import { crd, fakeClock, NEVER, track } from '../fixtures.ts';

const { name, ownerReferences } = newStorageVersion(crd()).metadata;
const metadata = { name, ownerReferences };
const created = { metadata: { ...metadata, resourceVersion: '1' } };
const withPeer = {
  metadata: { ...metadata, resourceVersion: '2' },
  status: statusWithEntry(created, crd(), 'apiserver-peer'),
};

/** Publishes just after a peer has created the object and written its entry. Resolves to the calls that it took. */
async function publishSecond(t, watch: { first?: object; soon?: object }) {
  const advance = fakeClock(t);
  const calls: string[] = [];
  let entries: string[];
  const localClient = client(({ method = 'GET', body }: any) => {
    const status = method === 'GET' || body.metadata.resourceVersion === '2' ? 200 : 409;
    calls.push(`${method} ${status}`);
    if (method === 'PUT') entries = body.status.storageVersions.map(({ apiServerID }) => apiServerID);
    return reply(status, withPeer);
  });
  const items = new Map();
  const show = (object?: object) => object && items.set(metadata.name, object);
  const local = { id: 'apiserver-own' };
  const cluster: any = {
    view: () => ({ local, servers: [] }),
    localClient,
    storageVersions: { items, available: true },
  };
  show(watch.first);
  const published = track(new Publisher(cluster).publish(crd(), NEVER));
  await advance(10);
  show(watch.soon);
  await advance(500);
  t.same([published.value, entries], ['written', ['apiserver-peer', 'apiserver-own']]);
  return calls;
}

t.test("after a conflict, the peer's entry is taken from the watch", async (t) => {
  t.same(await publishSecond(t, { soon: withPeer }), ['POST 409', 'PUT 200']);
});

t.test('the sidecar that has just created the object writes first', async (t) => {
  t.same(await publishSecond(t, { first: created, soon: withPeer }), ['PUT 200']);
});

t.test('a watch that is behind is not waited for', async (t) => {
  t.same(await publishSecond(t, { first: created }), ['PUT 409', 'GET 200', 'PUT 200']);
});
