import t from 'tap';
import { STUCK_AFTER_MS, StuckGateCheck } from '../../src/crd/stuck-gates.ts';
import { crd, createGates, fakeClock, NAME, write } from './fixtures.ts';

function setUp(t) {
  const advance = fakeClock(t);
  const { gates, finishRound } = createGates();
  const state = { healthy: true, synced: true, failure: undefined as string | undefined };
  const check = new StuckGateCheck({
    cluster: { view: (): any => ({ local: { healthy: state.healthy, lastResort: false } }) },
    gates,
    isSynced: () => state.synced,
    failureOf: () => state.failure,
  });
  const observe = (changes = {}) => gates.update(crd(changes).name, (gate) => gate.observe(crd(changes)));
  /** Asks before and after, as a sidecar would have. */
  async function after(ms: number) {
    check.current();
    await advance(ms);
    return check.current();
  }
  return { gates, finishRound, state, observe, after };
}

t.test('a gate is stuck once it has been shut for long with its apiserver up', async (t) => {
  const { finishRound, state, observe, after } = setUp(t);
  observe();
  state.healthy = false;
  t.equal((await after(2 * STUCK_AFTER_MS)).count, 0, 'not while that is down');
  Object.assign(state, { healthy: true, failure: 'the fence fails' });
  t.equal((await after(STUCK_AFTER_MS - 1000)).count, 0, 'nor just after');
  t.strictSame(await after(1000), { count: 1, gates: [{ crd: NAME, cause: 'the fence fails' }] });
  finishRound();
  t.equal((await after(0)).count, 0);
  observe({ generation: 2, storage: 'v2' });
  t.equal((await after(STUCK_AFTER_MS - 1000)).count, 0, 'nor when it has only just closed');
});

t.test('the cause is the step that it waits at', async (t) => {
  const { gates, finishRound, state, observe, after } = setUp(t);
  const cause = async () => (await after(STUCK_AFTER_MS)).gates[0].cause;
  observe({ stage: 'pending' });
  t.match(await cause(), 'not established');
  observe();
  t.match(await cause(), 'have not finished');
  finishRound();
  const admission = gates.pass(NAME, write());
  gates.update(NAME, (gate) => gate.hold('x'));
  t.match(await cause(), 'earlier writes');
  admission.release({ status: 200 });
  t.match(await cause(), 'is holding it');
  state.synced = false;
  t.match(await after(STUCK_AFTER_MS), { gates: [{ crd: '*', cause: /have not been listed/ }] });
});

t.test('the answer is bounded, and changes seldom', async (t) => {
  const { state, observe, after } = setUp(t);
  for (let i = 0; i < 1000; i++) observe({ name: `things${i}.example.com` });
  state.failure = 'x'.repeat(100_000);
  const first = await after(STUCK_AFTER_MS);
  t.equal(first.count, 1000);
  t.ok(JSON.stringify(first).length < 5000);
  state.failure = 'another port';
  t.strictSame(await after(5000), first);
  t.equal((await after(5000)).gates[0].cause, 'another port');
});
