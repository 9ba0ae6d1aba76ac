import t from 'tap';
import { Slots } from '../../src/runtime/slots.ts';

t.test('slots are reused, so the collection is only as large as its busiest moment', async (t) => {
  const slots = new Slots<string>();
  const [a, b] = [slots.add('a'), slots.add('b')];
  slots.delete(a);
  t.same([slots.size, slots.values()], [1, ['b']]);
  t.equal(slots.add('c'), a);
  slots.delete(b);
  t.same([slots.size, slots.values()], [1, ['c']]);
});
