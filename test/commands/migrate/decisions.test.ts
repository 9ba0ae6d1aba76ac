import t from 'tap';
import { matchesUpdate } from '../../../src/commands/migrate/admission.ts';
import { knownApiservers } from '../../../src/commands/migrate/apiservers.ts';
import { chooseWriter } from '../../../src/commands/migrate/built-in.ts';
import { lacksDefault, mayPrune } from '../../../src/commands/migrate/changes.ts';
import { crdSubject } from '../../../src/commands/migrate/crd-subject.ts';
import { moveEntries } from '../../../src/commands/migrate/managed-fields.ts';
import { Progress } from '../../../src/commands/migrate/progress.ts';
import { objectPath } from '../../../src/commands/migrate/resource.ts';

const object = (properties: object): any => ({ properties });
const ANY = { 'x-kubernetes-preserve-unknown-fields': true };

t.test('which rules of a webhook see a rewrite', async (t) => {
  const seen = (resources: string[], rest = {}) =>
    ['', 'status'].map((part) =>
      matchesUpdate(
        { apiGroups: ['*'], operations: ['*'], resources, ...rest },
        { group: 'apps', plural: 'sets' },
        part,
      ),
    );
  t.same(seen(['*']), [true, false]);
  t.same(seen(['sets/*']), [true, true]);
  t.same(seen(['*/status']), [false, true]);
  t.same(seen(['pods', 'sets/scale']), [false, false]);
  t.same(seen(['*/*'], { operations: ['CREATE'] }), [false, false]);
  t.same(seen(['*/*'], { apiGroups: [''] }), [false, false]);
});

t.test('which objects would gain a default', async (t) => {
  const port = object({ protocol: { default: 'TCP' } });
  const schema = object({ one: port, list: { items: port }, map: { additionalProperties: port } });
  const full = { protocol: 'UDP' };
  for (const value of [{}, { one: full, list: [full], map: { a: full } }]) t.notOk(lacksDefault(schema, value));
  for (const value of [{ one: {} }, { list: [full, {}] }, { map: { a: {} } }]) t.ok(lacksDefault(schema, value));
});

t.test('which schemas may prune what another keeps', async (t) => {
  const [a, ab] = [object({ a: {} }), object({ a: {}, b: {} })];
  for (const [from, to, prunes] of [
    [a, ab, false],
    [ab, a, true],
    [ab, ANY, false],
    [ANY, ANY, false],
    [ANY, ab, true],
    [ANY, { ...ANY, ...object({ spec: a }) }, true],
    [{ items: ab }, { items: a }, true],
    [{ additionalProperties: a }, a, true],
    [object({ x: a }), { additionalProperties: ab }, false],
  ]) {
    t.equal(mayPrune(from, to), prunes, JSON.stringify([from, to]));
  }
});

t.test('an unserved storage version is written through a version that drops nothing', async (t) => {
  const through = (served: Record<string, object>) => {
    const versions = Object.entries(served).map(([name, fields]) => ({
      name,
      served: true,
      schema: { openAPIV3Schema: object(fields) },
    }));
    const spec = { names: {}, versions: [{ name: 'hub', storage: true }, ...versions] };
    return crdSubject({ spec } as any, { cleanVersions: [] } as any).resource.version;
  };
  t.equal(through({ v1: { a: {} }, v2: { a: {}, b: {} } }), 'v2');
  t.throws(() => through({ v1: { a: {} }, v2: { b: {} } }), /serve the storage version, hub/);
  t.throws(() => through({}), /none of its versions is served/);
});

t.test("a manager's entries are merged when they move, and keep every field", async (t) => {
  const entry = (apiVersion: string, fieldsV1: object, manager = 'm') => ({ manager, apiVersion, fieldsV1 });
  const other = entry('g/v3', {}, 'other');
  const entries = [entry('g/v1', { 'f:a': {}, 'f:b': {} }), other, entry('g/v2', { 'f:a': { 'f:x': {} }, 'f:b': {} })];
  t.strictSame(moveEntries(entries, ['g/v1'], 'g/v2'), [
    entry('g/v2', { 'f:a': { '.': {}, 'f:x': {} }, 'f:b': {} }),
    other,
  ]);
  t.equal(moveEntries(entries, ['g/v9'], 'g/v2'), undefined);
});

t.test('an apiserver counts until it is forgotten, and again once it has run', async (t) => {
  const known = (identities: object[], downNote: object) =>
    knownApiservers({ identities, sidecars: [{ id: 'b', hostname: 'b', downNote }] } as any).length;
  const identity = { id: 'b', hostname: 'b', renewTime: 'then' };
  t.equal(known([], { renewTime: 'then' }), 1);
  t.equal(known([identity], { renewTime: 'then', forgotten: 'operator' }), 0);
  t.equal(known([identity], { renewTime: 'earlier', forgotten: 'operator' }), 1);
});

t.test('the newest server that has the resource writes it', async (t) => {
  const served = { kind: 'Set', verbs: ['list', 'patch'], storageVersionHash: 'same' };
  const server = (minor: number, rest = {}): any => ({ id: minor, release: { major: 1, minor }, served, ...rest });
  const sets = { group: 'apps', plural: 'sets' };
  t.equal(chooseWriter(sets, [server(9), server(10), server(11, { served: undefined })]).id, 10);
  t.throws(() => chooseWriter(sets, [server(9, { served: undefined })]), /not built in/);
  t.throws(() => chooseWriter(sets, [server(9, { ignoresChoice: true }), server(10)]), /might drop fields/);
  t.ok(chooseWriter(sets, [server(10, { ignoresChoice: true }), server(10)]));
});

t.test("an object's name stays one segment of its path", async (t) => {
  const roles = { group: 'rbac', version: 'v1', plural: 'roles' };
  t.equal(objectPath(roles, { metadata: { name: 'a b?c#d' } }), '/apis/rbac/v1/roles/a%20b%3Fc%23d');
});

t.test('progress is one line that changes on a terminal, and plain lines elsewhere', async (t) => {
  let now = 0;
  t.capture(performance, 'now', () => now);
  t.intercept(process, 'env', { value: { TERM: 'xterm' } });
  const shown = (isTTY: boolean) => {
    const written = [];
    const progress = new Progress({ isTTY, columns: 80, write: (text) => written.push(text) } as any, {
      resource: 'r',
    });
    for (const done of [1, 2, 3]) {
      now += 4000;
      progress.count({ done, total: 4, counts: {} } as any);
    }
    progress.clear();
    return written.join('').split('\r\u001b[K');
  };
  t.strictSame(shown(true), ['', 'r: 1 of 4 objects (25%)', 'r: 2 of 4 objects (50%)', 'r: 3 of 4 objects (75%)', '']);
  t.strictSame(shown(false), ['r: 3 of 4 objects (75%)\n']);
});
