/**
 * What a sidecar says in its Lease of how it sees the control plane. It is for `uvip status`, whose user may be unable
 * to reach any one node. No sidecar acts on another's.
 */
import type { RouteOptions } from '../../routing/route.ts';
import type { Server, View } from '../../routing/view.ts';

export type PeerStatus = Pick<Server, 'id' | 'hasSidecar' | 'running' | 'healthy' | 'takesOurWord'>;

export interface Report {
  /** Why the sidecar isn't ready, if it isn't. */
  readonly obstacle: string | undefined;
  readonly updateRouting: RouteOptions['updateRouting'];
  /** Every server in its view, its own too. */
  readonly servers: readonly PeerStatus[];
}

export function formatReport(view: View, rest: Omit<Report, 'servers'>): string {
  return JSON.stringify({ ...rest, servers: view.servers.map(peerStatus) });
}

/** Undefined if it is missing or garbled. */
export function parseReport(text: string | undefined): Report | undefined {
  try {
    const { obstacle, updateRouting, servers } = JSON.parse(text ?? '') as Report;
    if (obstacle !== undefined && typeof obstacle !== 'string') return undefined;
    if (updateRouting !== 'local' && updateRouting !== 'newest') return undefined;
    const peerStatuses = servers.map(peerStatus);
    return peerStatuses.every(isWellFormed) ? { obstacle, updateRouting, servers: peerStatuses } : undefined;
  } catch {
    return undefined;
  }
}

function peerStatus({ id, hasSidecar, running, healthy, takesOurWord }: PeerStatus): PeerStatus {
  return { id, hasSidecar, running, healthy, takesOurWord };
}

function isWellFormed({ id, ...flags }: PeerStatus): boolean {
  return typeof id === 'string' && Object.values(flags).every((flag) => typeof flag === 'boolean');
}
