import t from 'tap';
import { assess } from '../../../src/commands/status/assessment.ts';
import { printableJson } from '../../../src/commands/terminal.ts';
import { assessmentText } from '../../../src/commands/status/text.ts';
import { nodeStatuses, NEW, NO_STORAGE, OLD } from './fixtures.ts';

const DOWN = { healthy: false, running: false };
const GONE = { ...OLD, apiserver: 'silent', sidecar: 'silent' };

t.test('a healthy control plane in mid-upgrade', async (t) => {
  const entry = (host, encodingVersion) => ({ apiServerID: `id-${host}`, encodingVersion });
  const items = [
    { metadata: { name: 'core.pods' }, status: { storageVersions: [entry('a', 'v1'), entry('c', 'v1')] } },
    { metadata: { name: 'g.things' }, status: { storageVersions: [entry('c', 'g/v2'), entry('a', 'g/v1')] } },
    { metadata: { name: 'g.unpublished' } },
  ];
  const text = assessmentText(assess(nodeStatuses({ a: OLD, b: OLD, c: NEW }), { items, unknown: null }));
  const expected = `APISERVER   VERSION   HEALTH    SIDECAR   ADDRESS
a           v1.33.1   healthy   ready     10.0.0.1:6443
b           v1.33.1   healthy   ready     10.0.0.1:6443
c           v1.34.1   healthy   ready     10.0.0.1:6443

Resources that only some serve:
  v1/pods/resize         c
  new.k8s.io/v1/things   c
  old.k8s.io/v1/relics   a, b

While c is down, these answer 503:
  v1/pods/resize
  new.k8s.io/v1/things

Storage versions that disagree (don't migrate these yet):
  g.things   a: g/v1, c: g/v2

SAFE to take one apiserver down.`;
  t.equal(text, expected);
});

t.test('each fault is named, and makes it unsafe', async (t) => {
  const cases: [change: object, health: string, sidecar: string, problem: RegExp][] = [
    [GONE, 'silent', 'silent', /^b: the apiserver was not seen to renew its Lease, id-b/],
    [{ apiserver: 'silent' }, 'silent', 'ready', /^b: the apiserver was not seen/],
    [{ sees: { b: DOWN } }, 'down', 'ready', /^b: the apiserver is down/],
    [{ sees: { b: { healthy: false } } }, 'unready', 'ready', /^b: the apiserver isn't ready/],
    [{ apiserver: 'none' }, 'silent', 'ready', /--hostname-override/],
    [{ sidecar: 'none' }, 'running', 'none', /^b: it has no sidecar/],
    [{ sidecar: 'silent' }, 'running', 'silent', /^b: the sidecar was not seen to renew its Lease, uvip-id-b/],
    [{ report: '{"servers":7}' }, 'running', 'garbled', /^b: .* is garbled/],
    [{ report: '{"updateRouting":"local","servers":[{"id":"id-b"}]}' }, 'running', 'garbled', /is garbled/],
    [{ obstacle: 'no RBAC' }, 'healthy', 'unready', /^b: the sidecar isn't ready: no RBAC/],
    [{ sees: { a: DOWN } }, 'healthy', 'ready', /^a: the sidecar of b doesn't see it as healthy/],
    [{ sees: { a: { takesOurWord: false } } }, 'healthy', 'ready', /^a: it doesn't accept the front-proxy pair/],
  ];
  for (const [change, health, sidecar, problem] of cases) {
    const result = assess(nodeStatuses({ a: OLD, b: { ...NEW, ...change }, c: NEW }), NO_STORAGE);
    t.has(result, { safe: false, apiservers: [{ health: 'healthy' }, { health, sidecar }] }, JSON.stringify(change));
    t.match(result.problems[0], problem);
  }
});

t.test('one server, or none, is never safe', async (t) => {
  const alone = assess(nodeStatuses({ a: OLD }), NO_STORAGE);
  t.same(alone.problems, ['there is only one apiserver']);
  t.match(assessmentText(alone), 'everything answers 503');
  t.equal(assess([], NO_STORAGE).safe, false);
});

t.test('a server that is down already counts toward what the next one costs', async (t) => {
  const sees = { b: DOWN };
  const { apiservers } = assess(nodeStatuses({ a: { ...OLD, sees }, b: GONE, c: { ...NEW, sees } }), NO_STORAGE);
  t.same(apiservers[0].unavailableWhileDown, ['old.k8s.io/v1/relics']);
});

t.test('the expected number tells a replaced server from a lost one', async (t) => {
  const live = { ...NEW, sees: { old: DOWN } };
  const found = nodeStatuses({ a: live, b: live, old: GONE });
  t.equal(assess(found, NO_STORAGE).safe, false);
  t.has(assess(found, NO_STORAGE, 2), { safe: true, apiservers: [{}, {}, { health: 'replaced' }] });
  t.strictSame(assess(found, NO_STORAGE, 2).partlyServed, []);
  t.has(assess(found, NO_STORAGE, 3), { safe: false, apiservers: [{}, {}, { health: 'silent' }] });
  t.match(assess(nodeStatuses({ a: NEW, b: NEW }), NO_STORAGE, 3).problems, [/3 apiservers were expected, but 2/]);
  t.equal(assess(nodeStatuses({ a: NEW, b: NEW, old: GONE }), NO_STORAGE, 2).safe, false, 'sidecars still use it');
});

t.test('an emulated version is shown beside the real one', async (t) => {
  const found = nodeStatuses({ a: { ...OLD, gitVersion: 'v1.34.3' } });
  t.match(assessmentText(assess(found, NO_STORAGE)), 'v1.34.3 as 1.33');
});

t.test('text from the cluster stays text', async (t) => {
  const odd = '\u001b[2J\u009b\u202e\r\nSAFE to take one apiserver down.';
  const node = { ...NEW, gitVersion: odd, obstacle: odd, apis: { v1: ['pods', odd] } };
  const result = assess(nodeStatuses({ a: OLD, [odd]: node }), { items: [], unknown: odd });
  for (const output of [assessmentText(result), printableJson(result)]) {
    t.match(output, /^[\n -~]+$/);
    t.notMatch(output, /^\s*SAFE/m);
  }
  t.strictSame(JSON.parse(printableJson(result)), result);
});
