import t from 'tap';
import { readSidecarLease } from '../../../src/cluster/leases/format.ts';
import { LeaseRenewer } from '../../../src/cluster/leases/renewer.ts';
import { ViewBuilder } from '../../../src/cluster/view-builder.ts';
import { ApiError } from '../../../src/kube/client.ts';
import { catalog, clientOf, recordingLog, until } from '../../fixtures.ts';

const SELF = { id: 'a', hostname: 'a', address: { host: '10.0.0.1', port: 6443 } };

/** A Lease whose writes wait until the test answers them. */
function start(t) {
  const writes: any[] = [];
  const stop = new AbortController();
  const client = clientOf(({ method, body }) => {
    if (!method) throw new ApiError(404, 'not found');
    stop.signal.throwIfAborted();
    return new Promise((resolve, reject) => {
      writes.push({ record: readSidecarLease(body), accept: () => resolve(body), reject });
      stop.signal.addEventListener('abort', reject);
    });
  });
  const lease = new LeaseRenewer({ ...SELF, client, report: () => '', log: recordingLog().log, onChange() {} });
  const running = lease.run(stop.signal);
  t.teardown(() => {
    stop.abort();
    return running;
  });
  return { lease, nextWrite: () => until(() => writes.shift()) };
}

t.test('a catalog is announced only by a write that has it', async (t) => {
  t.capture(performance, 'now', () => 0);
  const { lease, nextWrite } = start(t);
  const earlier = await nextWrite();
  lease.setCatalog(catalog(34));
  earlier.accept();
  const conflicting = await nextWrite();
  t.notOk(lease.announced);
  conflicting.reject(new ApiError(409, 'conflict'));
  const last = await nextWrite();
  t.same([lease.announced, last.record.catalog.gitVersion], [false, 'v1.34.0']);
  last.accept();
  await until(() => lease.announced);

  lease.setCatalog(catalog(34));
  t.ok(lease.announced, 'the same release again needs no announcement');
});

t.test("a write that is refused, or hangs, doesn't keep the apiserver out of use", async (t) => {
  let now = 0;
  t.capture(performance, 'now', () => now);
  const { lease, nextWrite } = start(t);
  (await nextWrite()).accept();
  lease.setCatalog(catalog(33));
  (await nextWrite()).reject(new ApiError(403, 'forbidden'));
  await until(() => lease.announced);

  lease.setCatalog(catalog(34));
  t.notOk(lease.announced);
  now += 2000;
  t.ok(lease.announced);
});

t.test('the local apiserver starts to get traffic only once it is announced', async (t) => {
  const builder = new ViewBuilder(SELF, () => []);
  const local: any = { healthy: true, state: 'ready', frontProxy: {}, catalog: { fresh: true } };
  const build = (announced, previous?) =>
    builder.build({ local, announced, peers: undefined, leasesCurrent: false }, previous);
  const waiting = build(false);
  t.notOk(waiting.local.healthy);
  const serving = build(true, waiting);
  t.ok(serving.local.healthy);
  t.equal(build(false, serving), serving, 'a later announcement takes nothing away');
});
