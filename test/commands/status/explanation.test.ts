import t from 'tap';
import { status } from '../../../src/commands/status/command.ts';
import { clientVersion } from '../../../src/routing/version.ts';
import { explain } from '../../../src/commands/status/explanation.ts';
import { sidecarViews } from '../../../src/commands/status/sidecar-views.ts';
import { explanationText } from '../../../src/commands/status/text.ts';
import { nodeStatuses, NEW, OLD } from './fixtures.ts';

const NODES = { a: OLD, b: NEW, c: NEW };
const THINGS = 'GET /apis/new.k8s.io/v1/things';

function explanation(nodes, request: string, storageVersions = []) {
  const [method, target, version] = request.split(' ');
  const found = nodeStatuses(nodes);
  const all = sidecarViews(found, storageVersions, new Set(['example.com/v1/widgets']));
  return explain({ method, target, client: clientVersion(version, undefined) }, found, all);
}
const routes = (nodes, request, storageVersions?) =>
  explanation(nodes, request, storageVersions).routes.map(
    ({ to, refused, reason }) => `${refused ?? to.join()} ${reason}`,
  );

t.test('each sidecar answers from its own view and settings', async (t) => {
  t.same(routes(NODES, THINGS), ['b,c peer-only', 'b local', 'c local']);
  t.same(routes(NODES, 'GET /api/v1/pods 1.34'), ['b,c client-version', 'b local', 'c local']);
  t.same(routes(NODES, 'GET /readyz 1.34'), ['a always-local', 'b always-local', 'c always-local']);
  t.equal(routes(NODES, 'GET /apis/example.com/v1/widgets')[0], 'a local');
  t.equal(routes(NODES, 'GET /apis/example.com/v1/nothings')[0], 'a unknown');
  t.equal(routes(NODES, 'GET /openapi/v3/apis/new.k8s.io/v1')[0], 'b,c peer-only');

  const newest = { a: { ...OLD, updateRouting: 'newest' }, b: OLD, c: NEW };
  t.same(routes(newest, 'PATCH /api/v1/namespaces/n/pods/p'), ['c update-newest', 'b local', 'c local']);
  const cutOff = { a: { ...OLD, sees: { c: { healthy: false } } }, b: OLD, c: NEW };
  t.same(routes(cutOff, THINGS), ['503 no-healthy-server', 'c peer-only', 'c local']);
});

t.test("a server that isn't ready is the last resort", async (t) => {
  const sees = { b: { healthy: false, lastResort: true } };
  const nodes = { a: { ...OLD, sees }, b: { ...NEW, sees } };
  t.same(routes(nodes, THINGS), ['b none-ready', 'b none-ready']);
  t.same(routes(nodes, 'GET /api/v1/pods'), ['a local', 'a local-unhealthy']);
});

t.test('nothing is guessed for a sidecar that is silent or missing', async (t) => {
  const nodes = { a: { ...OLD, sidecar: 'none' }, b: { ...NEW, sidecar: 'silent' } };
  t.same(routes(nodes, THINGS), ['a no-sidecar', ' no-report']);
});

t.test('what a server without a sidecar serves is refused, not unknown', async (t) => {
  const a = { ...OLD, sees: { b: { hasSidecar: false, healthy: false } } };
  t.equal(routes({ a, b: { ...NEW, sidecar: 'silent' } }, THINGS)[0], '503 no-healthy-server', 'by its last Lease');
  const storageVersions = [{ apiServerID: 'id-b', servedVersions: ['new.k8s.io/v1'] }];
  const stored = [{ metadata: { name: 'new.k8s.io.things' }, status: { storageVersions } }];
  t.equal(routes({ a, b: { ...NEW, sidecar: 'none' } }, THINGS, stored)[0], '503 no-healthy-server');
});

t.test("the text has the router's reason and the client's warning", async (t) => {
  const text = explanationText(explanation(NODES, 'GET /api/v1/pods 1.35'));
  t.match(text, /^a +b or c +none-compatible +every healthy apiserver/m);
  t.match(text, /^Warning: uvip: no available apiserver .*1\.35/m);
});

t.test('mistakes on the command line are named', async (t) => {
  const printed = t.capture(console, 'error');
  const cases: [string, RegExp][] = [
    ['GET /api', /unexpected argument "\/api": give one NODE, or use --route/],
    ['--watch --route GET /api', /doesn't go with --route/],
    ['--client-version 1.34', /--client-version needs --route/],
    ['--route /api', /needs a method and a path/],
    ['--route FETCH api', /not an HTTP method[^]*must start with \//],
    ['--route GET /uvip/x', /isn't routed/],
    ['--route GET /api --client-version new', /expected a Kubernetes version/],
    ['-o yaml', /one of text, json/],
  ];
  for (const [args, message] of cases) {
    t.equal(await status.execute(args.split(' '), new AbortController().signal), 2, args);
    t.match(printed.args().join('\n'), message);
  }
});
