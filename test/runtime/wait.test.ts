import { getEventListeners } from 'node:events';
import t from 'tap';
import { Backoff, sleep, Waker } from '../../src/runtime/wait.ts';

const HOUR = 3_600_000;
const hasEnded = (promise) =>
  Promise.race([promise.then(() => true), new Promise((resolve) => setImmediate(resolve, false))]);

t.test('wake-ups that come while a task is busy end one sleep, and no more', async (t) => {
  const waker = new Waker();
  waker.wake();
  waker.wake();
  t.ok(await hasEnded(waker.sleep(HOUR)));
  const second = waker.sleep(HOUR);
  t.notOk(await hasEnded(second));
  waker.wake();
  t.ok(await hasEnded(second));
});

t.test('a sleep ends with its signal, and leaves nothing on it', async (t) => {
  const stop = new AbortController();
  await sleep(1, stop.signal);
  t.same(getEventListeners(stop.signal, 'abort'), []);
  const long = sleep(HOUR, stop.signal);
  stop.abort();
  t.same([await hasEnded(long), await hasEnded(sleep(HOUR, stop.signal))], [true, true]);
});

t.test('delays double up to a ceiling, however many there are', async (t) => {
  t.capture(Math, 'random', () => 1);
  const backoff = new Backoff(100, 500);
  const delays = Array.from({ length: 2000 }, () => backoff.next());
  t.same([...delays.slice(0, 4), delays.at(-1)], [100, 200, 400, 500, 500]);
  backoff.reset();
  t.equal(backoff.next(), 100);
});
