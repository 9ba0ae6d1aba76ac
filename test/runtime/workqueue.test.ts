import t from 'tap';
import { Workqueue } from '../../src/runtime/workqueue.ts';
import { fakeClock } from '../crd/fixtures.ts';

function start(t, urgent: string[] = []) {
  const advance = fakeClock(t);
  const queue = new Workqueue({ concurrency: 1, urgent: () => urgent, onError() {} });
  const stop = new AbortController();
  void queue.run(stop.signal);
  t.teardown(() => stop.abort());
  return { queue, advance };
}

t.test('urgent jobs go first, and a newer job replaces one that has not run', async (t) => {
  const { queue, advance } = start(t, ['c']);
  const ran = [];
  for (const label of ['a1', 'b1', 'c1', 'a2']) queue.set(label[0], async () => void ran.push(label));
  await advance(0);
  t.same(ran, ['c1', 'b1', 'a2']);
});

t.test('many failing jobs are retried at a bounded rate, and all recover together', async (t) => {
  const { queue, advance } = start(t);
  let [attempts, done, broken] = [0, 0, true];
  for (let i = 0; i < 200; i++) {
    queue.set(String(i), async () => {
      attempts++;
      if (broken) throw new Error('refused');
      done++;
    });
  }
  await advance(60_000);
  attempts = 0;
  await advance(20_000);
  t.ok(attempts > 0 && attempts < 400, `${attempts} attempts in 20 s`);
  broken = false;
  await advance(2000);
  t.equal(done, 200);
});
