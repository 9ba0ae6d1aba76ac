import t from 'tap';
import { Gate } from '../../../src/crd/gate/state.ts';
import { crd } from '../fixtures.ts';

function openGate(quietAt = 0) {
  const gate = new Gate(quietAt);
  gate.observe(crd());
  gate.finishRound(gate.beginRound(0));
  return gate;
}

for (const [change, observed, open] of [
  ['nothing', crd(), true],
  ['a new schema', crd({ generation: 2 }), true],
  ['its deletion starting', crd({ terminating: true }), true],
  ['a new storage version', crd({ generation: 2, storage: 'v2' }), false],
  ['a skipped generation, which may hide v1 → v2 → v1', crd({ generation: 3 }), false],
  ['a new CRD of the same name', crd({ uid: 'second' }), false],
  ['its deletion', undefined, false],
] as const) {
  t.test(`after ${change}, the gate is ${open ? 'open' : 'closed'}`, async (t) => {
    const gate = openGate();
    gate.observe(observed);
    t.equal(gate.open, open);
  });
}

t.test('a new schema is fenced without a drain, and later ones do not starve it', async (t) => {
  const gate = openGate();
  gate.inFlight.add('a write');
  gate.observe(crd({ generation: 2 }));
  const round = gate.beginRound(0);
  t.notOk(gate.hasSettled({ uid: 'first', generation: 2 }));
  gate.observe(crd({ generation: 3 }));
  gate.finishRound(round);
  t.ok(gate.hasSettled({ uid: 'first', generation: 2 }));
  t.equal(gate.beginRound(0).crd.generation, 3);
});

t.test(
  "a deleted CRD's round opens nothing for a new one of its name, whose round waits for the old writes",
  async (t) => {
    const gate = new Gate(0);
    gate.observe(crd());
    const round = gate.beginRound(0);
    gate.inFlight.add('a write');
    gate.observe(undefined);
    gate.observe(crd({ uid: 'second' }));
    gate.finishRound(round);
    t.notOk(gate.open);
    t.notOk(gate.wantsRound(0));
    gate.inFlight.clear();
    t.ok(gate.wantsRound(0));
  },
);

t.test('a CRD has no round until it is established or rejected', async (t) => {
  const gate = new Gate(0);
  gate.observe(crd({ stage: 'pending' }));
  t.notOk(gate.wantsRound(0));
  t.notOk(gate.hasSettled(crd()));
  gate.observe(crd({ stage: 'rejected' }));
  t.ok(gate.hasSettled(crd()), 'nobody waits for one whose names are taken');
  gate.finishRound(gate.beginRound(0));
  t.ok(gate.open, "its writes get the apiserver's own 404");
  gate.observe(crd());
  t.notOk(gate.open);
  t.notOk(gate.hasSettled(crd()));
});

t.test("only a CRD that the last process had finished with skips the wait for that process's writes", async (t) => {
  const gate = new Gate(3000);
  gate.observe(crd({ generation: 5 }));
  gate.inherit(crd({ generation: 4 }));
  t.notOk(gate.wantsRound(0));
  gate.inherit(crd({ generation: 5 }));
  t.ok(gate.wantsRound(0));
  t.notOk(gate.open, 'it is still fenced');
});

t.test('a gate that has failed open is open only while its CRD is unchanged and nothing holds it', async (t) => {
  const gate = openGate();
  gate.close();
  gate.failOpen();
  t.ok(gate.open && gate.unfenced);
  gate.hold('x');
  t.notOk(gate.open);
  gate.release('x');
  gate.observe(crd({ generation: 2 }));
  gate.failOpen();
  t.notOk(gate.open);
  gate.finishRound(gate.beginRound(0));
  t.ok(gate.open && !gate.unfenced);
});
