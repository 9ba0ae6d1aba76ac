// Merged discovery, checked against what the real apiservers say themselves.
import { gunzipSync } from 'node:zlib';
import protobuf from 'protobufjs/minimal.js';
import t from 'tap';
import { parse } from 'yaml';
import { AGGREGATED, aggregatedResources, asVersion } from '../../testing/clients/answers.ts';
import { NEW, NEW_SERVER, OLD, OLD_SERVER, SKEW, startCluster } from '../../testing/index.ts';

const PROTOBUF = 'application/vnd.kubernetes.protobuf';
const RESOURCE_VERSION = SKEW.deviceClasses.apiVersion;
const STORAGE_VERSION = SKEW.volumeAttributesClasses.apiVersion;

const cluster = await startCluster(t, { servers: [OLD_SERVER, NEW_SERVER] });
const [a, b] = cluster.nodes;

const accepting = (accept, headers = {}) => ({ headers: { accept, ...headers } });
const union = (...lists) => [...new Set<string>(lists.flat())].sort();

/** Walks all three levels of legacy discovery, and checks that each agrees with the one above. */
async function legacyResources(t, endpoint, options) {
  const { groups } = await endpoint.get('/apis', options);
  const paths = (await endpoint.get('/api', options)).versions.map((version) => `/api/${version}`);
  for (const { name, versions, preferredVersion } of groups) {
    const group = await endpoint.get(`/apis/${name}`, options);
    t.same([group.versions, group.preferredVersion], [versions, preferredVersion], `/apis/${name}`);
    paths.push(...versions.map(({ groupVersion }) => `/apis/${groupVersion}`));
  }
  const names = [];
  for (const path of paths) {
    const { groupVersion, resources } = await endpoint.get(path, options);
    names.push(...resources.map(({ name }) => `${groupVersion}/${name}`));
  }
  return union(names);
}

/** The length-delimited fields at a path of field numbers, read with no schema. */
function protobufFields(message: Uint8Array, [id, ...rest]: number[]): Uint8Array[] {
  const reader = protobuf.Reader.create(message);
  const found = [];
  while (reader.pos < reader.len) {
    const tag = reader.uint32();
    if (tag === ((id << 3) | 2)) found.push(reader.bytes());
    else reader.skipType(tag & 7);
  }
  return rest.length === 0 ? found : found.flatMap((field) => protobufFields(field, rest));
}

t.test('every form of discovery lists what either server has, for any client, through either node', async (t) => {
  const [oldOnes, newOnes] = [await aggregatedResources(a.direct), await aggregatedResources(b.direct)];
  const expected = union(oldOnes, newOnes);
  t.notOk(
    oldOnes.some((name) => name.startsWith('resource.k8s.io/')),
    'only the new server has that group',
  );

  for (const [node, options] of [
    [a, {}],
    [a, asVersion(NEW)],
    [b, {}],
  ] as const) {
    t.same(await aggregatedResources(node.uvip, options), expected, 'aggregated');
    t.same(await legacyResources(t, node.uvip, options), expected, 'legacy');
  }
});

t.test('all that discovery lists can be listed', async (t) => {
  const { items } = await a.uvip.get('/apis', accepting(AGGREGATED));
  const paths = items.flatMap(({ metadata, versions }) =>
    versions.flatMap(({ version, resources }) =>
      resources
        .filter(({ verbs }) => verbs.includes('list'))
        .map(({ resource }) => `/apis/${metadata.name}/${version}/${resource}`),
    ),
  );
  t.ok(paths.includes(SKEW.deviceClasses.path), "the other server's resources are among them");
  for (const path of paths) {
    const list = async ({ uvip }) => (await uvip.request(`${path}?limit=1`)).status;
    t.same([await list(a), await list(b)], [200, 200], path);
  }
});

t.test('every sidecar gives the same order', async (t) => {
  const order = async (node) => {
    const { items } = await node.uvip.get('/apis', accepting(AGGREGATED));
    return items.map(({ metadata, versions }) => `${metadata.name}: ${versions.map(({ version }) => version).join()}`);
  };
  t.same(await order(a), await order(b));
  const { versions } = await b.uvip.get('/apis/coordination.k8s.io');
  t.same(
    versions.map(({ groupVersion }) => groupVersion),
    ['coordination.k8s.io/v1', SKEW.leaseCandidates.apiVersion],
  );
});

t.test('YAML and protobuf say what JSON does', async (t) => {
  const groupNames = ({ items }) => items.map(({ metadata }) => metadata.name ?? '');
  const resourceNames = ({ resources }) => resources.map(({ name }) => name);
  const aggregatedNames = ({ items }) =>
    items.flatMap(({ versions }) => versions.flatMap(({ resources }) => resources.map(({ resource }) => resource)));
  const form = AGGREGATED.replace('application/json', '');
  const documents = [
    ['/apis', form, [2, 1, 1], groupNames],
    ['/apis', form, [2, 2, 2, 1], aggregatedNames],
    ['/api', form, [2, 2, 2, 1], aggregatedNames],
    ['/apis', '', [1, 1], ({ groups }) => groups.map(({ name }) => name)],
    ['/apis/resource.k8s.io', '', [2, 1], ({ versions }) => versions.map(({ groupVersion }) => groupVersion)],
    [`/apis/${STORAGE_VERSION}`, '', [2, 1], resourceNames],
    ['/api/v1', '', [2, 1], resourceNames],
  ] as const;

  for (const [path, suffix, fields, namesIn] of documents) {
    const json = await a.uvip.get(path, accepting(`application/json${suffix}`));
    for (const type of ['application/yaml', PROTOBUF]) {
      const own = await b.direct.request(path, accepting(type + suffix));
      const { status, headers, body, text } = await a.uvip.request(path, accepting(type + suffix));
      t.same([status, headers['content-type']], [200, own.headers['content-type']], `${path} as ${type}${suffix}`);
      if (type === PROTOBUF) {
        t.same(body.subarray(0, 4), own.body.subarray(0, 4), 'the magic number');
        const names = protobufFields(body.subarray(4), [2, ...fields]).map((name) => Buffer.from(name).toString());
        t.same(names, namesIn(json));
      } else {
        t.same(parse(text), json);
      }
    }
  }
});

t.test('a merged document has an ETag of its own, the same everywhere, and answers 304 to it', async (t) => {
  const request = (endpoint, headers = {}) =>
    endpoint.request('/apis', accepting(AGGREGATED, { ...asVersion(OLD).headers, ...headers }));
  const { etag } = (await request(a.uvip)).headers;
  const ownEtag = (await request(a.direct)).headers.etag;
  t.match(etag, /^".+"$/);

  const unchanged = await request(a.uvip, { 'if-none-match': etag });
  t.same([unchanged.status, unchanged.text, unchanged.headers.etag], [304, '', etag]);
  t.equal((await request(a.uvip, { 'if-none-match': ownEtag })).status, 200, "the apiserver's own ETag is stale");

  const throughB = await request(b.uvip, asVersion(NEW).headers);
  const throughA = await request(a.uvip, asVersion(NEW).headers);
  t.same([throughA.text, throughA.headers.etag], [throughB.text, throughB.headers.etag]);
});

t.test("discovery is authorized as the caller's own request", async (t) => {
  const { anonymous, alice } = cluster.users;
  const { etag } = (await a.uvip.request('/apis', accepting(AGGREGATED))).headers;
  for (const path of ['/apis', '/apis/resource.k8s.io', `/apis/${RESOURCE_VERSION}`, '/api/v1', '/openapi/v3']) {
    const status = async (as) => (await a.uvip.request(path, { as, ...accepting(`${AGGREGATED},*/*`) })).status;
    t.same([await status(alice), await status(anonymous), await status({ token: 'wrong' })], [200, 403, 401], path);
  }
  const conditional = { as: anonymous, ...accepting(AGGREGATED, { 'if-none-match': etag }) };
  t.equal((await a.uvip.request('/apis', conditional)).status, 403, 'knowing the ETag gains nothing');
});

t.test("profile=nopeer gives the local server's own bytes, as does a document on which all agree", async (t) => {
  const noPeer = accepting(`${AGGREGATED};profile=nopeer,${AGGREGATED}`, asVersion(NEW).headers);
  t.equal((await a.uvip.request('/apis', noPeer)).text, (await a.direct.request('/apis', noPeer)).text);

  for (const type of ['application/json', PROTOBUF]) {
    const bytes = async (endpoint) => (await endpoint.request('/apis/apps/v1', accepting(type))).body;
    t.same(await bytes(a.uvip), await bytes(a.direct), type);
  }
});

t.test("the OpenAPI v3 index has both servers' documents, and each comes whole from one", async (t) => {
  const index = async (endpoint) => (await endpoint.get('/openapi/v3')).paths;
  const [own, peers] = [await index(a.direct), await index(b.direct)];
  for (const node of [a, b]) {
    const merged = await index(node.uvip);
    t.same(Object.keys(merged).sort(), union(Object.keys(own), Object.keys(peers)));

    const sources = [
      [RESOURCE_VERSION, b, peers],
      [STORAGE_VERSION, b, peers],
      [SKEW.leaseCandidates.apiVersion, a, own],
    ] as const;
    for (const [groupVersion, source, sourceIndex] of sources) {
      const { serverRelativeURL } = merged[`apis/${groupVersion}`];
      t.equal(serverRelativeURL, sourceIndex[`apis/${groupVersion}`].serverRelativeURL, groupVersion);
      const response = await node.uvip.request(serverRelativeURL, { headers: { 'accept-encoding': 'gzip' } });
      const body = response.headers['content-encoding'] === 'gzip' ? gunzipSync(response.body) : response.body;
      t.ok(body.equals((await source.direct.request(serverRelativeURL)).body));
    }
  }
});

t.test('/version and OpenAPI v2 come from the chosen server', async (t) => {
  for (const [options, source] of [
    [{}, a],
    [asVersion(NEW), b],
  ] as const) {
    const version = await source.direct.get('/version');
    t.same(await a.uvip.get('/version', options), version);
    const { info } = await a.uvip.get('/openapi/v2', options);
    t.match(info.version, `${version.major}.${version.minor}`);
  }
});
