import * as fc from 'fast-check';
import t from 'tap';
import { World, type Sabotage } from './model.ts';

const WEIGHTS = {
  admit: 8,
  advanceWrite: 10,
  advanceHandler: 6,
  advanceWatch: 8,
  advanceFence: 14,
  advancePublication: 20,
  advanceChange: 20,
  startChange: 2,
  tick: 4,
  bypass: 1,
  relist: 1,
  timeOutWrite: 1,
  failFence: 1,
  failOpen: 1,
  deleteStorageVersion: 1,
  restartApiserver: 1,
  killSidecar: 1,
};
const actions = Object.entries(WEIGHTS).flatMap(([name, weight]) =>
  Array<keyof typeof WEIGHTS>(weight).fill(name as any),
);
const step = fc.noBias(fc.tuple(fc.constantFrom(...actions), fc.nat(2), fc.nat(5)));

/** Returns the first broken promise, if any, and how much happened. */
async function explore(sabotage?: Sabotage) {
  const totals = { landed: 0, returned: 0 };
  const property = fc.asyncProperty(fc.array(step, { minLength: 400, maxLength: 400 }), async (steps) => {
    const world = new World(sabotage);
    for (const [action, server, pick] of steps) world[action](server, pick);
    totals.landed += world.counts.landed;
    totals.returned += world.counts.returned;
    world.calmDown();
  });
  const broken = await fc
    .assert(property, { seed: 1, numRuns: 10_000, endOnFailure: true })
    .catch(({ cause }) => cause.message);
  return { broken, ...totals };
}

t.test('three gates keep every promise under any order of changes, writes, failures and restarts', async (t) => {
  const { broken, landed, returned } = await explore();
  t.equal(broken, undefined);
  t.ok(landed > 5000, `${landed} writes landed`);
  t.ok(returned > 1000, `${returned} changes returned`);
});

for (const [sabotage, promise] of [
  ['drain', /^G[23]/],
  ['fence', /^G[12]/],
  ['hold', /^G3/],
  ['linger', /^G[23]/],
  ['adoption', /^G3/],
] as const) {
  t.test(`without the ${sabotage}, a promise is broken`, async (t) =>
    t.match((await explore(sabotage)).broken, promise),
  );
}
