/** The choice of a server. It is pure: the proxy and `uvip status --route` both use it. */
import { resourceKey } from '../kube/api-discovery.ts';
import type { RequestInfo } from '../kube/request-info.ts';
import { Refusal } from '../kube/status.ts';
import { goesToNewest, type UpdateRouting } from './update-routing.ts';
import { compareVersions, formatVersion, type ClientVersion, type Version } from './version.ts';
import { isUsable, type Server, type View } from './view.ts';

export interface RouteRequest {
  readonly info: RequestInfo;
  readonly client: ClientVersion | undefined;
  /** It has made its one hop. */
  readonly hopped: boolean;
  /** It asks for the local server's own discovery. */
  readonly ownView: boolean;
  /** Its identity travels in headers, so the server must accept uvip as a front proxy. */
  readonly vouched: boolean;
  /** By its User-Agent. */
  readonly fromControllerManager: boolean;
}

export interface RouteOptions {
  readonly updateRouting: UpdateRouting;
  /** For a discovery document that not every server can answer, those that can. */
  readonly sources?: readonly Server[] | undefined;
  /** The ids of servers that have already failed this request. */
  readonly failed?: readonly string[] | undefined;
  /** A counter, which spreads load among equal peers. */
  readonly turn: number;
}

export const REASONS = {
  local: 'the local apiserver serves it and suits the client',
  'always-local': 'it asks about the local apiserver itself',
  hopped: 'it has already made its one hop',
  unknown: 'no apiserver is known to serve it, so the local one answers',
  'peer-only': "the local apiserver doesn't serve it",
  'client-version': 'the local apiserver is older than the client',
  'local-unhealthy': "the local apiserver isn't healthy",
  'none-compatible': 'every healthy apiserver that serves it is older than the client, so the newest answers',
  'none-ready': "no apiserver that serves it is ready, so one that isn't answers",
  'update-newest': 'writes to built-in resources go to the newest apiserver, which drops no field',
} as const;

export interface Route {
  readonly server: Server;
  readonly reason: keyof typeof REASONS;
  /** The server was chosen because its catalog has the resource. */
  readonly fromCatalog: boolean;
  readonly warning?: string | undefined;
}

const LOCAL_PATH = /^\/(?:livez|readyz|healthz|metrics|debug|logs|statusz|flagz|configz)(?:\/|$)/;
const NEWER_IS_DOWN =
  'uvip: the newest apiserver is unavailable, so an older one made this write; fields that it does not know may be lost';
const UNKNOWN_VERSION: Version = { major: 0, minor: 0 };

export function isAlwaysLocal({ isResource, path }: RequestInfo): boolean {
  return !isResource && LOCAL_PATH.test(path);
}

export function unavailable(reason: 'no-healthy-server' | 'not-synced', retry = true): Refusal {
  const message =
    reason === 'not-synced'
      ? "it isn't known yet whether an apiserver serves this; try again"
      : 'no apiserver that serves this is available; try again';
  return new Refusal(503, reason, message, retry);
}

/** client-go opens a watch again after a 429, but after a 503 it lists everything again. */
export function refusalFor({ info, hopped }: Pick<RouteRequest, 'info' | 'hopped'>, refusal: Refusal): Refusal {
  // A 503 tells the sidecar that made the hop to try another server.
  if (refusal.status !== 503 || info.verb !== 'watch' || hopped) return refusal;
  return new Refusal(429, refusal.reason, refusal.message);
}

/** Throws a Refusal if no server can take the request. */
export function route(view: View, request: RouteRequest, options: RouteOptions): Route {
  const { info, client } = request;
  const { local } = view;
  const willing = (server: Server) => acceptsCaller(server, request) && !options.failed?.includes(server.id);
  const usable = (server: Server) => server.healthy && willing(server);

  // A controller manager exits unless this passes within 10 s of its start, by when it may hold the leader Lease.
  const waitsForApi = request.fromControllerManager && info.path === '/healthz' && !request.hopped;
  // These tell whether the apiserver is ready, so it needn't be. But to one that isn't running they would only hang.
  if (isAlwaysLocal(info) && !(waitsForApi && !usable(local))) {
    if (!willing(local) || !local.running) throw unavailable('no-healthy-server');
    return { server: local, reason: 'always-local', fromCatalog: false };
  }

  const { servers, kind } = info.isResource
    ? whoServes(view, info)
    : { servers: options.sources ?? view.servers, kind: 'shared' };
  const fromCatalog = kind === 'built-in';
  const localServes = servers.includes(local);

  if (request.hopped || request.ownView) {
    // For discovery, the sidecar that made the hop knows what the others serve.
    const serving = info.isResource ? servers : view.servers;
    const able = local.healthy ? serving : lastResorts(view, serving);
    if (!willing(local) || !able.includes(local)) throw unavailable('no-healthy-server');
    return { server: local, reason: request.hopped ? 'hopped' : 'always-local', fromCatalog };
  }

  const localFits = localServes && usable(local);
  if (localFits && kind === 'unknown') return { server: local, reason: 'unknown', fromCatalog };
  const toNewest = fromCatalog && goesToNewest(options.updateRouting, info);
  if (localFits && !toNewest && suits(local, client)) return { server: local, reason: 'local', fromCatalog };

  const choose = (server: Server, reason: Route['reason']): Route => {
    const losesFields = toNewest && servers.some((other) => !suits(server, other.catalog?.version));
    const warning = suits(server, client) ? undefined : tooOld(client);
    return { server, reason, fromCatalog, warning: warning ?? (losesFields ? NEWER_IS_DOWN : undefined) };
  };
  const candidates = servers.filter(usable);
  if (candidates.length === 0) {
    const unready = lastResorts(view, servers).filter(willing);
    if (unready.length === 0) throw unavailable('no-healthy-server', !wouldHoldWorkers(view, servers, request));
    return choose(unready.includes(local) ? local : pick(unready, 'newest', options.turn), 'none-ready');
  }
  const compatible = candidates.filter((server) => suits(server, client));
  if (compatible.length === 0) return choose(pick(candidates, 'newest', options.turn), 'none-compatible');
  const server = pick(compatible, toNewest ? 'newest' : 'oldest', options.turn);
  if (server.local) return choose(server, 'local');
  if (localFits) return choose(server, toNewest ? 'update-newest' : 'client-version');
  return choose(server, localServes ? 'local-unhealthy' : 'peer-only');
}

/** Every server that `route` may send a read of a resource to, as things stand. */
export function eligibleServers(view: View, request: RouteRequest): Server[] {
  const { servers } = whoServes(view, request.info);
  const willing = (server: Server) => acceptsCaller(server, request);
  const healthy = servers.filter((server) => server.healthy && willing(server));
  const candidates = healthy.length > 0 ? healthy : lastResorts(view, servers).filter(willing);
  const compatible = candidates.filter((server) => suits(server, request.client));
  return compatible.length > 0 ? compatible : atVersion(candidates, 'newest');
}

/** The live and remembered servers, healthy or not, to which a resource request could go. */
export function whoServes(
  view: View,
  { group, version, resource, subresource }: RequestInfo,
): { servers: readonly Server[]; kind: 'built-in' | 'shared' | 'unknown' } {
  const key = resourceKey(group, version, resource);
  const fullKey = subresource === '' ? key : `${key}/${subresource}`;
  // CRDs and aggregated APIs belong to every apiserver. Only the local one says which exist.
  if (view.sharedKeys.has(key)) return { servers: view.servers, kind: 'shared' };

  const exact = view.servers.filter(({ catalog, storedKeys }) => (catalog?.keys ?? storedKeys).has(fullKey));
  if (exact.length > 0) return { servers: exact, kind: 'built-in' };
  // Discovery may not list every subresource, and those that have the resource are the ones who would know.
  const parents = view.servers.filter(({ catalog, storedKeys }) => (catalog?.keys ?? storedKeys).has(key));
  return { servers: parents.length > 0 ? parents : view.servers, kind: 'unknown' };
}

/** One that has never been ready has no catalog, and may serve anything. Its 404 is never passed on. */
function lastResorts(view: View, serving: readonly Server[]): Server[] {
  return view.servers.filter((server) => server.lastResort && (serving.includes(server) || !server.catalog));
}

/**
 * client-go repeats a request with `Retry-After` for 10 s. While only some resources are away, each of their objects
 * would hold one of the garbage collector's few workers that long, and starve its other work. Controllers requeue anyway.
 */
function wouldHoldWorkers(view: View, serving: readonly Server[], request: RouteRequest): boolean {
  return request.fromControllerManager && !serving.some(isUsable) && view.servers.some(({ healthy }) => healthy);
}

function acceptsCaller({ acceptsFrontProxy }: Server, { vouched }: RouteRequest): boolean {
  return acceptsFrontProxy || !vouched;
}

function versionOf(server: Server): Version {
  return server.catalog?.version ?? UNKNOWN_VERSION;
}

export function suits(server: Server, client: Version | undefined): boolean {
  return client === undefined || compareVersions(versionOf(server), client) >= 0;
}

function atVersion(servers: readonly Server[], end: 'oldest' | 'newest'): Server[] {
  const sorted = servers.map(versionOf).sort(compareVersions);
  const version = sorted.at(end === 'oldest' ? 0 : -1) ?? UNKNOWN_VERSION;
  return servers.filter((server) => compareVersions(versionOf(server), version) === 0);
}

/** The local server wins a tie. */
function pick(servers: readonly Server[], end: 'oldest' | 'newest', turn: number): Server {
  const equals = atVersion(servers, end);
  return equals.find((server) => server.local) ?? (equals[turn % equals.length] as Server);
}

function tooOld(client: ClientVersion | undefined): string | undefined {
  if (!client?.stated) return undefined;
  return `uvip: no available apiserver that serves this is as new as the client (${formatVersion(client)}); newer fields may be dropped`;
}
