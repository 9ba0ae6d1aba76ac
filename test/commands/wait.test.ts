import t from 'tap';
import { RUNNING_MS } from '../../src/cluster/leases/liveness.ts';
import { ProgressTracker } from '../../src/commands/wait/progress.ts';
import { newStorageVersion, statusWithEntry } from '../../src/crd/storageversion/format.ts';
import { crd } from '../crd/fixtures.ts';

/** Server a has published. What is known of b varies. */
function snapshot({ renewTime = '2001-01-01T00:00:00Z', identity = true, sidecar = {} as object | null } = {}): any {
  const empty = newStorageVersion(crd());
  const [a, b] = ['a', 'b'].map((hostname) => ({ id: `apiserver-${hostname}`, hostname, renewTime }));
  return {
    crd: crd(),
    apiIsOn: true,
    object: { ...empty, status: statusWithEntry(empty, crd(), a.id) },
    identities: identity ? [a, b] : [a],
    sidecars: sidecar ? [a, { ...b, ...sidecar }] : [a],
  };
}

for (const [state, line] of [
  [{}, 'b: has published nothing for this CRD'],
  [{ identity: false }, 'b: has published nothing for this CRD'],
  [{ sidecar: null }, 'b: has no sidecar'],
  [{ sidecar: { catalog: { keys: new Set() } } }, 'b: its StorageVersion API is off'],
] as const) {
  t.test(`with ${JSON.stringify(state)}, ${line}`, async (t) => {
    t.same(new ProgressTracker().judge(snapshot(state), 0), { current: ['a'], behind: [line], down: [] });
  });
}

t.test('a server is down when it has been seen not to renew, whatever its clock says', async (t) => {
  const tracker = new ProgressTracker();
  const renewed = snapshot({ renewTime: '2001-01-01T00:00:10Z' });
  tracker.judge(snapshot(), 0);
  t.same(tracker.judge(renewed, RUNNING_MS).down, []);
  t.same(tracker.judge(renewed, 2 * RUNNING_MS), { current: ['a'], behind: [], down: ['b'] });
});
