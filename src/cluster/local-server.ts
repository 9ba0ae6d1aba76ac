import { isUsable, type Catalog, type Server } from '../routing/view.ts';
import type { Backend } from './backend/backend.ts';
import type { ServerFacts } from './view-builder.ts';

export interface OwnLease {
  /** It has the backend's catalog. */
  readonly published: boolean;
  /** What it says now, which an earlier sidecar may have written. */
  readonly storedCatalog: Catalog | undefined;
}

/** `before` is this server in the last view. */
export function describeLocal(
  self: Pick<Server, 'id' | 'hostname'>,
  backend: Pick<Backend, 'healthy' | 'lastResort' | 'health' | 'frontProxy' | 'discovery'>,
  lease: OwnLease,
  before?: ServerFacts,
): ServerFacts {
  // An object of a new resource mustn't be made here while the other sidecars would still answer 404 for it.
  const knownToPeers = lease.published || (before !== undefined && isUsable(before));
  return {
    ...self,
    local: true,
    hasSidecar: true,
    running: backend.health.running,
    healthy: backend.healthy && knownToPeers,
    lastResort: backend.lastResort && knownToPeers,
    acceptsFrontProxy: backend.frontProxy.current !== undefined,
    // An apiserver that is stuck in its start is never read.
    catalog: backend.discovery.result?.catalog ?? (backend.lastResort ? lease.storedCatalog : undefined),
  };
}
