/** Rebuilds each sidecar's view from its report, so that the router itself can be asked what that sidecar would do. */
import { storedKeysByServer } from '../../cluster/stored-keys.ts';
import { discoveryDocument } from '../../discovery/paths.ts';
import { serversFor } from '../../discovery/sources.ts';
import { classify } from '../../kube/request-info.ts';
import { Refusal } from '../../kube/status.ts';
import type { StorageVersion } from '../../kube/storage-version.ts';
import { route, type Route, type RouteOptions } from '../../routing/route.ts';
import type { ClientVersion } from '../../routing/version.ts';
import type { Server, View } from '../../routing/view.ts';
import type { NodeStatus } from './node-status.ts';

export interface SidecarView {
  readonly view: View;
  readonly updateRouting: RouteOptions['updateRouting'];
}

export interface Question {
  readonly method: string;
  /** Path and query. */
  readonly target: string;
  readonly client?: ClientVersion | undefined;
}

const NO_KEYS: ReadonlySet<string> = new Set();

/** One for each sidecar that has reported. */
export function sidecarViews(
  nodes: readonly NodeStatus[],
  storageVersions: readonly StorageVersion[],
  sharedKeys = NO_KEYS,
): SidecarView[] {
  const storedKeys = storedKeysByServer(storageVersions);
  return nodes.flatMap(({ id, report }) => {
    if (!report) return [];
    const servers = report.servers.map((peerStatus): Server => {
      const node = nodes.find((candidate) => candidate.id === peerStatus.id);
      const catalog = node?.record?.catalog;
      // What a sidecar wrote before it was removed counts only if no StorageVersion knows better.
      const stored = catalog && peerStatus.hasSidecar ? undefined : storedKeys.get(peerStatus.id);
      return {
        ...peerStatus,
        hostname: node?.hostname ?? peerStatus.id,
        local: peerStatus.id === id,
        catalog: stored ? undefined : catalog,
        storedKeys: stored ?? NO_KEYS,
      };
    });
    const local = servers.find((server) => server.local);
    if (!local) return [];
    const ready = report.obstacle === undefined;
    const view = { synced: ready, complete: ready, local, servers, sharedKeys };
    return [{ view, updateRouting: report.updateRouting }];
  });
}

/** Every route that the request could take, since equal peers take turns. The caller has a client certificate. */
export function ask({ view, updateRouting }: SidecarView, { method, target, client }: Question): Route[] | Refusal {
  const info = classify(method, target);
  const document = (method === 'GET' || method === 'HEAD') && !info.isResource ? discoveryDocument(info) : undefined;
  const sources = document && serversFor(document, view);
  const need = { info, client, hopped: false, ownView: false, vouched: true };
  try {
    const routes = view.servers.map((_, turn) => route(view, need, { updateRouting, sources, turn }));
    return [...new Map(routes.map((choice) => [choice.server, choice])).values()];
  } catch (error) {
    if (error instanceof Refusal) return error;
    throw error;
  }
}

/** The same sidecarView once it has noticed that a server is down. */
export function without({ view, updateRouting }: SidecarView, id: string): SidecarView {
  const servers = view.servers.map((server) => (server.id === id ? { ...server, healthy: false } : server));
  return { view: { ...view, servers, local: servers.find((server) => server.local) ?? view.local }, updateRouting };
}
