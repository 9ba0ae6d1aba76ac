import * as fc from 'fast-check';
import t from 'tap';
import { FairQueue } from '../../../src/proxy/load/fair-queue.ts';

const item = (flow, id = 0, cost = 1) => ({ flow, id, urgent: flow.startsWith('!'), cost, bytes: 1 });
const flowsOf = (items) => items.map(({ flow }) => flow).join(' ');

function filled(counts, capacity = Infinity) {
  const queue = new FairQueue(capacity);
  for (const [flow, count] of Object.entries(counts)) for (let id = 0; id < count; id++) queue.push(item(flow, id));
  return queue;
}

t.test('urgent flows go first, once, and then all take turns', async (t) => {
  const queue = filled({ flood: 100, modest: 2, '!lease': 1, '!health': 100 });
  t.equal(flowsOf(queue.take(10)), '!lease !health flood modest !health flood modest !health flood !health');
});

t.test('many urgent senders leave a quarter of each turn, and take turns themselves', async (t) => {
  const urgent = Object.fromEntries(Array.from({ length: 12 }, (_, i) => [`!${i}`, 5]));
  const queue = filled({ a: 5, b: 5, ...urgent });
  t.equal(flowsOf(queue.take(8)), '!0 !1 !2 !3 !4 !5 a b');
  t.match(flowsOf(queue.take(8)), /^!6 !7 !8 !9 !10 !11 /);
});

t.test('a costly request has a turn to itself', async (t) => {
  const queue = new FairQueue(Infinity);
  for (const each of [item('large', 0, 100), item('large', 1, 100), item('small')]) queue.push(each);
  t.same([flowsOf(queue.take(32)), flowsOf(queue.take(32))], ['large', 'small large']);
});

t.test('nothing is lost, doubled or reordered, and only a heaviest flow is shed', async (t) => {
  const steps = fc.array(
    fc.oneof(fc.constantFrom('a', 'a', 'a', 'b', 'c', '!d'), fc.constantFrom('a', 'b'), fc.integer({ min: 1, max: 3 })),
    { size: 'large' },
  );
  const property = fc.property(steps, (steps) => {
    const queue = new FairQueue(6);
    const model = { a: [], b: [], c: [], '!d': [] };
    return steps.every((step, id) => {
      const most = () => Math.max(...Object.values(model).map(({ length }) => length));
      if (typeof step === 'number') {
        const expected = Math.min(step, queue.size);
        const taken = queue.take(step);
        return taken.length === expected && taken.every((each) => model[each.flow].shift() === each.id);
      }
      model[step].push(id);
      const fair = queue
        .push(item(step, id))
        .every((each) => model[each.flow].length * 2 > most() && model[each.flow].pop() === each.id);
      return fair && queue.size === Object.values(model).flat().length && queue.size <= 6;
    });
  });
  await t.resolves(fc.assert(property, { seed: 1, numRuns: 300 }));
});

t.test('a long queue keeps its order', async (t) => {
  const queue = filled({ a: 5000 });
  const ids = [];
  while (queue.size > 0) ids.push(...queue.take(32).map(({ id }) => id));
  t.ok(ids.length === 5000 && ids.every((id, i) => id === i));
});
