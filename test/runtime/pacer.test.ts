import { setImmediate } from 'node:timers/promises';
import t from 'tap';
import { Pacer } from '../../src/runtime/pacer.ts';

t.test('a wake-up ends a pause no sooner than the shortest time, and those that follow it count as one', async (t) => {
  const stop = new AbortController();
  const pacer = new Pacer(20);
  const started = performance.now();
  pacer.wake();
  const pause = pacer.pause(3_600_000, stop.signal);
  await Promise.resolve().then(() => pacer.wake());
  await pause;
  t.ok(performance.now() - started >= 15);

  const sleeps = t.capture(globalThis, 'setTimeout', setTimeout);
  const next = pacer.pause(3_600_000, stop.signal);
  await setImmediate();
  t.strictSame(
    sleeps().map(({ args }) => args[1]),
    [3_600_000],
  );
  stop.abort();
  await next;
});
