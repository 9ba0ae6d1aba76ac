import t from 'tap';
import { parse } from 'yaml';
import { MergedDiscovery } from '../../src/discovery/handler.ts';
import { AGGREGATED, apiserver, clientOf, JSON_TYPE, NEW, OLD, server, V2, V2BETA1, viewOf } from './fixtures.ts';

const DOWN = { healthy: false, running: false };
const ONLY_NEW = ['volumeattributesclasses', 'resourceclaims'];

function watchable(...args: Parameters<typeof server>) {
  const made = server(...args);
  const resources = made.catalog.groups.flatMap(({ versions }) => versions!.flatMap((version) => version.resources!));
  for (const resource of resources) Object.assign(resource, { verbs: ['delete', 'list', 'watch'] });
  return made;
}

const a = watchable('a', 33, OLD);
const b = (state = {}) => watchable('b', 34, NEW, state);
const upstream = apiserver('a', OLD, { offersBeta: true });

/** Those of the catalogs' resources that have lost the verb. The stand-in's own have only `get`. */
async function unwatchable(servers, accept = AGGREGATED) {
  const { body } = await clientOf(viewOf(servers), a, upstream)('/apis', { accept });
  return parse(body.toString())
    .items.flatMap(({ versions }) => versions.flatMap(({ resources }) => resources))
    .filter(({ verbs }) => verbs.join() === 'delete,list')
    .map(({ resource }) => resource);
}

t.test('what no usable server has is listed without watch, in every aggregated form', async (t) => {
  const expected = ['volumeattributesclasses', 'leasecandidates', 'resourceclaims'];
  for (const accept of [AGGREGATED, JSON_TYPE + V2BETA1, `application/yaml${V2}`]) {
    t.same(await unwatchable([a, b(DOWN)], accept), expected, accept);
  }
  t.same(await unwatchable([b({ ...DOWN, local: true }), a]), expected, 'when the local one is down');
  t.same(await unwatchable([a, b({ healthy: false })]), expected, 'when it is running, but still starting');
});

t.test('any usable server that has a resource keeps it watchable', async (t) => {
  t.same(await unwatchable([a, b()]), []);
  t.same(await unwatchable([a, b({ healthy: false, lastResort: true })]), []);
  const c = watchable('c', 33, { ...OLD, 'resource.k8s.io/v1': ['resourceclaims'] });
  t.same(await unwatchable([a, b(DOWN), c]), ['volumeattributesclasses', 'leasecandidates']);
});

t.test('legacy lists, protobuf, the ETag and the cache follow', async (t) => {
  const discovery = new MergedDiscovery();
  const protobuf = 'application/vnd.kubernetes.protobuf';
  for (const [path, accept] of [
    ['/apis', AGGREGATED],
    ['/apis', protobuf + V2],
    ['/apis/resource.k8s.io/v1', JSON_TYPE],
    ['/apis/resource.k8s.io/v1', protobuf],
    ['/apis/storage.k8s.io/v1', JSON_TYPE],
  ]) {
    const get = (state, etag = '"none"') =>
      clientOf(viewOf([a, b(state)]), a, upstream, discovery)(path, { accept, 'if-none-match': etag });
    const unready = await get({ healthy: false, lastResort: true });
    const down = await get(DOWN, unready.header('etag'));
    t.same([unready.body.includes('watch'), down.status, down.body.includes('watch')], [true, 200, false], accept);
    t.ok(ONLY_NEW.some((name) => down.body.includes(name)));
    t.equal((await get({}, unready.header('etag'))).status, 304);
  }
});
