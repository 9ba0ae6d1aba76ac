import { queryValues, type RequestInfo } from '../kube/request-info.ts';

type Subject =
  /** `/api` and `/apis`, in the legacy or the aggregated form. */
  | { readonly kind: 'core-root' | 'groups-root' }
  | { readonly kind: 'group'; readonly group: string }
  /** `/apis/G/V`, and `/api/V` for the core group, whose name is empty. */
  | { readonly kind: 'resources'; readonly group: string; readonly version: string }
  | { readonly kind: 'openapi-index' }
  /** `entry` is its key in the index, such as `apis/apps/v1`. */
  | { readonly kind: 'openapi'; readonly entry: string };

export type DiscoveryDocument = Subject & {
  /** The same for every spelling of the request's path. */
  readonly path: string;
  readonly query: string;
};

export const OPENAPI_ROOT = '/openapi/v3';

// The apiserver ignores any number of trailing slashes, except that `/apis` takes one at most and OpenAPI none.
const CORE = /^\/api(?:\/([^/]+))?\/*$/;
const NAMED = /^\/apis\/([^/]+)(?:\/([^/]+))?\/*$/;

/** The document that a non-resource GET or HEAD asks for, if it is part of discovery. */
export function discoveryDocument({ path, query }: RequestInfo): DiscoveryDocument | undefined {
  if (path === '/apis' || path === '/apis/') return { kind: 'groups-root', path: '/apis', query };
  if (path === OPENAPI_ROOT) return { kind: 'openapi-index', path, query };
  if (path.startsWith(`${OPENAPI_ROOT}/`)) {
    return { kind: 'openapi', entry: path.slice(OPENAPI_ROOT.length + 1), path, query };
  }

  const core = CORE.exec(path);
  if (core) {
    const version = core[1];
    if (version === undefined) return { kind: 'core-root', path: '/api', query };
    return { kind: 'resources', group: '', version, path: `/api/${version}`, query };
  }

  const [, group, version] = NAMED.exec(path) ?? [];
  if (group === undefined) return undefined;
  if (version === undefined) return { kind: 'group', group, path: `/apis/${group}`, query };
  return { kind: 'resources', group, version, path: `/apis/${group}/${version}`, query };
}

export function queryValue({ query }: Pick<DiscoveryDocument, 'query'>, key: string): string {
  return queryValues(query, key)[0] ?? '';
}

export { asksForOwnView } from './encoding/accept.ts';
