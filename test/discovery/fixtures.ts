import { createHash } from 'node:crypto';
import { discoveryDocument } from '../../src/discovery/paths.ts';
import { MergedDiscovery } from '../../src/discovery/handler.ts';
import { firstHeader } from '../../src/http/headers.ts';
import { classify } from '../../src/kube/request-info.ts';
import { createCatalog } from '../../src/routing/view.ts';

export const JSON_TYPE = 'application/json';
export const V2 = ';g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList';
export const V2BETA1 = ';g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList';
export const AGGREGATED = JSON_TYPE + V2;

/**
 * APIs are written `{ 'apps/v1': ['deployments', 'deployments/scale'], v1: ['pods'] }`, in priority order.
 * A version with no resources is Stale. `mark` becomes a category, to tell whose definition was used.
 */
export function groupsOf(apis, mark?) {
  const names = [...new Set(Object.keys(apis).map(groupOf))];
  return names.map((name) => ({
    metadata: name ? { name } : {},
    versions: Object.keys(apis)
      .filter((api) => groupOf(api) === name)
      .map((api) => {
        const version = api.split('/').at(-1);
        if (apis[api].length === 0) return { version, freshness: 'Stale' };
        return { version, resources: resourcesOf(apis[api], mark), freshness: 'Current' };
      }),
  }));
}

export const groupOf = (api) => (api.includes('/') ? api.split('/')[0] : '');
export const pathOf = (api) => (api.includes('/') ? `/apis/${api}` : `/api/${api}`);

function resourcesOf(names, mark) {
  const responseKind = { group: '', version: '', kind: 'Thing' };
  return names
    .filter((name) => !name.includes('/'))
    .map((resource) => {
      const subresources = names
        .filter((name) => name.startsWith(`${resource}/`))
        .map((name) => ({ subresource: name.split('/')[1], responseKind, verbs: ['get'] }));
      return {
        resource,
        responseKind,
        scope: 'Namespaced',
        singularResource: 'thing',
        verbs: ['get'],
        ...(mark && { categories: [mark] }),
        ...(subresources.length > 0 && { subresources }),
      };
    });
}

export const openApiUrl = (id, api) => `/openapi/v3${pathOf(api)}?hash=${id}`;

export function server(id, minor, apis, { mark, ...overrides } = {}) {
  const catalog = createCatalog({
    version: { major: 1, minor },
    gitVersion: `v1.${minor}.0`,
    groups: groupsOf(apis, mark),
    openApi: new Map(Object.keys(apis).map((api) => [pathOf(api).slice(1), openApiUrl(id, api)])),
  });
  const state = { local: false, hasSidecar: true, running: true, healthy: true, acceptsFrontProxy: true };
  return { id, hostname: id, ...state, catalog, storedKeys: new Set(), ...overrides };
}

export function viewOf(servers, overrides = {}) {
  return { synced: true, complete: true, local: servers[0], servers, sharedKeys: new Set(), ...overrides };
}

export const documentAt = (target) => discoveryDocument(classify('GET', target));

/**
 * Stands in for an apiserver, because a real one can't be given arbitrary sets of built-in APIs.
 * `listed` is what its legacy `/apis` and `/apis/G` claim, which under skew isn't what it serves.
 */
export function apiserver(id, apis, { listed = Object.keys(apis), mark, offersBeta = false } = {}) {
  const calls = [];
  const legacyGroup = (name) => {
    const versions = listed
      .filter((api) => groupOf(api) === name)
      .map((groupVersion) => ({ groupVersion, version: groupVersion.split('/')[1] }));
    return { name, versions, preferredVersion: versions[0] };
  };

  function legacy(path) {
    const groups = [...new Set(listed.map(groupOf))].filter(Boolean);
    if (path === '/api') return { kind: 'APIVersions', versions: ['v1'] };
    if (path === '/apis') return { kind: 'APIGroupList', apiVersion: 'v1', groups: groups.map(legacyGroup) };
    if (path === '/openapi/v3') {
      const entry = (api) => [pathOf(api).slice(1), { serverRelativeURL: openApiUrl(id, api) }];
      return { paths: Object.fromEntries(Object.keys(apis).map(entry)) };
    }
    const group = groups.find((name) => path === `/apis/${name}`);
    if (group) return { kind: 'APIGroup', apiVersion: 'v1', ...legacyGroup(group) };
    const api = Object.keys(apis).find((candidate) => pathOf(candidate) === path && apis[candidate].length > 0);
    const resource = (name) => ({ name, namespaced: true, kind: 'Thing', verbs: ['get'], storageVersionHash: id });
    return api && { kind: 'APIResourceList', apiVersion: 'v1', groupVersion: api, resources: apis[api].map(resource) };
  }

  function handle(path, headers) {
    const offered = [JSON_TYPE, AGGREGATED, ...(offersBeta ? [JSON_TYPE + V2BETA1] : [])];
    const type = (firstHeader(headers, 'accept') ?? JSON_TYPE).split(',').find((each) => offered.includes(each));
    if (type === undefined) return reply(406, 'not acceptable');
    if (type === JSON_TYPE) return legacy(path) ? reply(200, legacy(path)) : reply(404, '404 page not found');
    const items = groupsOf(apis, mark).filter(({ metadata }) => !metadata.name === (path === '/api'));
    const etag = `"${createHash('sha256').update(JSON.stringify(items)).digest('hex')}"`;
    if (firstHeader(headers, 'if-none-match') === etag) return { ...reply(304, ''), headers: ['etag', etag] };
    const apiVersion = `apidiscovery.k8s.io/${type === AGGREGATED ? 'v2' : 'v2beta1'}`;
    const { body } = reply(200, { kind: 'APIGroupDiscoveryList', apiVersion, metadata: {}, items });
    return { status: 200, headers: ['content-type', type, 'etag', etag], body };
  }

  function serve(path, headers) {
    const answer = handle(path, headers);
    calls.push({ headers, status: answer.status });
    return { ...answer, headers: [...answer.headers, 'audit-id', `call-${calls.length}`] };
  }
  return Object.assign(serve, { calls });
}

export function reply(status, content, type = JSON_TYPE) {
  const body = Buffer.from(typeof content === 'string' ? content : JSON.stringify(content));
  return { status, headers: ['content-type', type, 'content-length', String(body.length)], body };
}

/** A client of one sidecar, whose requests all go to `chosen`, answered by `upstream`. */
export function clientOf(view, chosen, upstream, discovery = new MergedDiscovery()) {
  return async (target, headerObject = {}) => {
    const document = documentAt(target);
    const headers = Object.entries(headerObject).flat();
    const send = async (variation) => upstream(document.path, variation?.headers ?? headers);
    const answer = discovery.needsMerge(document, view)
      ? await discovery.answer({ document, view, server: chosen, headers, send })
      : await send();
    return {
      ...answer,
      header: (name) => firstHeader(answer.headers, name),
      get json() {
        return JSON.parse(answer.body.toString());
      },
    };
  };
}

/** An aggregated document in the notation of `groupsOf`. */
export function apisIn({ items }) {
  const names = ({ resource, subresources }) => [
    resource,
    ...(subresources ?? []).map(({ subresource }) => `${resource}/${subresource}`),
  ];
  const entries = items.flatMap(({ metadata, versions }) =>
    versions.map(({ version, resources = [] }) => [
      metadata.name ? `${metadata.name}/${version}` : version,
      resources.flatMap(names),
    ]),
  );
  return Object.fromEntries(entries);
}

export const versionsIn = (groups) => groups.flatMap(({ versions }) => versions.map((entry) => entry.groupVersion));

export const OLD = {
  v1: ['pods'],
  'apps/v1': ['deployments'],
  'storage.k8s.io/v1': ['csinodes', 'volumeattachments'],
  'coordination.k8s.io/v1': ['leases'],
  'coordination.k8s.io/v1alpha1': ['leasecandidates'],
};
export const NEW = {
  v1: ['pods', 'pods/resize'],
  'apps/v1': ['deployments'],
  'storage.k8s.io/v1': ['csinodes', 'volumeattachments', 'volumeattributesclasses'],
  'coordination.k8s.io/v1': ['leases'],
  'coordination.k8s.io/v1beta1': ['leasecandidates'],
  'resource.k8s.io/v1': ['resourceclaims', 'resourceclaims/status'],
};
