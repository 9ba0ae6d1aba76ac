import t from 'tap';
import { FailureStreak } from '../../src/runtime/failure-streak.ts';

t.test('failures last only after a second, however many there are', async (t) => {
  let now = 0;
  t.capture(performance, 'now', () => now);
  const streak = new FailureStreak();
  const lastsAt = (ms) => ((now = ms), streak.lasts());
  t.strictSame([0, 50, 999, 1000].map(lastsAt), [false, false, false, true]);
  streak.end();
  t.equal(lastsAt(5000), false);
});
