import t from 'tap';
import { newTiming, startStage } from '../../src/proxy/request.ts';

t.test('each millisecond counts for one stage, the innermost', async (t) => {
  let now = 1000;
  t.capture(performance, 'now', () => now);
  const timing = newTiming();
  function atApiserver(milliseconds) {
    now += milliseconds;
    timing.upstreamMs += milliseconds;
  }

  for (let attempt = 0; attempt < 2; attempt++) {
    const endCheck = startStage(timing, 'checkMs');
    now += 1;
    const endGate = startStage(timing, 'gateMs');
    now += 20;
    atApiserver(300);
    endGate();
    now += 2;
    endCheck();
  }
  t.same(timing, { queueMs: 0, checkMs: 6, gateMs: 40, upstreamMs: 600 });
});
