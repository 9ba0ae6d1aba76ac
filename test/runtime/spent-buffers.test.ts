import { setImmediate as nextTurn } from 'node:timers/promises';
import t from 'tap';
import { noteSpent } from '../../src/runtime/spent-buffers.ts';

t.test('spent buffers are freed before they pile up', async (t) => {
  const before = process.memoryUsage().arrayBuffers;
  let most = 0;
  for (let megabyte = 0; megabyte < 200; megabyte++) {
    noteSpent(Buffer.allocUnsafeSlow(2 ** 20));
    await nextTurn();
    most = Math.max(most, process.memoryUsage().arrayBuffers - before);
  }
  t.ok(most < 28 * 2 ** 20, `at most ${most >> 20} MiB`);
});
