import t from 'tap';
import { acceptedFormats } from '../../src/discovery/encoding/accept.ts';
import { asksForOwnView } from '../../src/discovery/paths.ts';
import { AGGREGATED, documentAt, V2, V2BETA1 } from './fixtures.ts';

t.test('paths are read as the apiserver reads them', async (t) => {
  const cases = [
    ['/api', { kind: 'core-root', path: '/api' }],
    ['/api//', { kind: 'core-root', path: '/api' }],
    ['/apis/?timeout=32s', { kind: 'groups-root', path: '/apis' }],
    ['/api/v1/', { kind: 'resources', group: '', version: 'v1', path: '/api/v1' }],
    ['/apis/apps//', { kind: 'group', group: 'apps', path: '/apis/apps' }],
    ['/apis/%61pps%2Fv1//', { kind: 'resources', group: 'apps', version: 'v1', path: '/apis/apps/v1' }],
    ['/openapi/v3', { kind: 'openapi-index' }],
    ['/openapi/v3/apis/apps/v1?hash=A', { kind: 'openapi', entry: 'apis/apps/v1' }],
  ];
  for (const [target, expected] of cases) t.has(documentAt(target), expected, target);
  for (const target of ['/', '/apis//', '//apis', '/apis//v1', '/apisx', '/version', '/openapi/v2', '/openapi/v3x']) {
    t.equal(documentAt(target), undefined, target);
  }
});

t.test('the own view is given only to a client that prefers it', async (t) => {
  t.ok(asksForOwnView(`${AGGREGATED};profile=nopeer,${AGGREGATED},application/json`));
  t.ok(asksForOwnView(`application/json;q=0.5, ${AGGREGATED}; profile=nopeer`));
  t.notOk(asksForOwnView(`${AGGREGATED},${AGGREGATED};profile=nopeer`));
  t.notOk(asksForOwnView(`${AGGREGATED};profile=nopeers`));
  t.notOk(asksForOwnView(undefined));
});

t.test('Accept is ranked by quality, then by how specific it is', async (t) => {
  const cases = [
    [undefined, ['legacy json']],
    ['', ['legacy json']],
    ['*/*, application/yaml', ['legacy yaml', 'legacy json']],
    ['application/yaml;q=0.2,application/*;q=0.9', ['legacy json', 'legacy yaml']],
    [`application/vnd.kubernetes.protobuf${V2},application/json${V2BETA1}`, ['v2 protobuf', 'v2beta1 json']],
    ['application/cbor,text/html,application/json;as=Table;g=meta.k8s.io;v=v1', []],
  ];
  for (const [accept, expected] of cases) {
    const formats = acceptedFormats(accept).map(({ form, encoding }) => `${form} ${encoding}`);
    t.strictSame(formats, expected, String(accept));
  }
});
