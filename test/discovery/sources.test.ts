import t from 'tap';
import { serversFor } from '../../src/discovery/sources.ts';
import { apiserver, clientOf, documentAt, NEW, OLD, server, viewOf } from './fixtures.ts';

const a = server('a', 33, OLD);
const b = server('b', 34, NEW);
const unhealthy = { ...b, healthy: false };
const idsFor = (target, ...servers) => serversFor(documentAt(target), viewOf(servers))?.map(({ id }) => id);

t.test('any server can answer a list, even of a group version whose only server is not healthy', async (t) => {
  for (const target of ['/api', '/apis', '/apis/resource.k8s.io', '/apis/apps/v1', '/apis/x.io/v1', '/openapi/v3']) {
    t.equal(idsFor(target, a, b), undefined, target);
  }
  t.equal(idsFor('/apis/resource.k8s.io/v1', a, b), undefined);
  t.equal(idsFor('/apis/resource.k8s.io/v1', a, unhealthy), undefined);
});

t.test('an OpenAPI document comes from the servers with most of its resources', async (t) => {
  t.strictSame(idsFor('/openapi/v3/apis/storage.k8s.io/v1', a, b), ['b']);
  t.strictSame(idsFor('/openapi/v3/apis/coordination.k8s.io/v1alpha1', a, b), ['a']);
  t.strictSame(idsFor('/openapi/v3/apis/resource.k8s.io', a, b), ['b']);
  t.strictSame(idsFor('/openapi/v3/api/v1', a, b), ['b', 'a'], "a tie is left to the client's version");
  t.strictSame(
    idsFor('/openapi/v3/apis/storage.k8s.io/v1', a, unhealthy),
    ['a'],
    'the next best, while the best is unhealthy',
  );
  t.strictSame(
    idsFor('/openapi/v3/apis/resource.k8s.io/v1', a, unhealthy),
    ['b'],
    'its only server, so that it is no 404',
  );
  for (const entry of ['apis/x.io/v1', 'version', 'apis', 'apis/resource.k8s.io/v1/', '']) {
    t.equal(idsFor(`/openapi/v3/${entry}`, a, b), undefined, entry);
  }
});

t.test('a hash leads to the healthy server that has it', async (t) => {
  t.strictSame(idsFor('/openapi/v3/apis/apps/v1?hash=b', a, b), ['b']);
  t.strictSame(idsFor('/openapi/v3/apis/storage.k8s.io/v1?timeout=32s&hash=a', a, b), ['a']);
  t.strictSame(idsFor('/openapi/v3/apis/storage.k8s.io/v1?hash=gone', a, b), ['b']);
  t.strictSame(idsFor('/openapi/v3/apis/storage.k8s.io/v1?hash=b', a, unhealthy), ['a']);
});

t.test('the index points at those documents', async (t) => {
  const upstream = apiserver('a', { ...OLD, 'x.io/v1': ['widgets'] });
  const index = async (peer) => {
    const { paths } = (await clientOf(viewOf([a, peer]), a, upstream)('/openapi/v3')).json;
    return (entry) => paths[`apis/${entry}`].serverRelativeURL.replace(`/openapi/v3/apis/${entry}`, '');
  };
  const entries = ['apps/v1', 'storage.k8s.io/v1', 'resource.k8s.io/v1', 'x.io/v1'];
  t.strictSame(entries.map(await index(b)), ['?hash=a', '?hash=b', '?hash=b', '?hash=a']);
  t.strictSame(entries.map(await index(unhealthy)), ['?hash=a', '?hash=a', '?hash=b', '?hash=a']);
  const fromLease = { ...unhealthy, catalog: { ...b.catalog, openApi: new Map() } };
  t.strictSame(entries.map(await index(fromLease)), ['?hash=a', '?hash=a', '', '?hash=a']);
});
