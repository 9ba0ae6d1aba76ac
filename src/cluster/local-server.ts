import type { Server } from '../routing/view.ts';
import type { Backend } from './backend/backend.ts';
import type { ServerFacts } from './view-builder.ts';

/** `published` says that the sidecar's Lease has the backend's catalog. `before` is this server in the last view. */
export function describeLocal(
  self: Pick<Server, 'id' | 'hostname'>,
  backend: Pick<Backend, 'healthy' | 'health' | 'frontProxy' | 'discovery'>,
  published: boolean,
  before?: ServerFacts,
): ServerFacts {
  return {
    ...self,
    local: true,
    hasSidecar: true,
    running: backend.health.running,
    // An object of a new resource mustn't be made here while the other sidecars would still answer 404 for it.
    healthy: backend.healthy && (published || before?.healthy === true),
    acceptsFrontProxy: backend.frontProxy.current !== undefined,
    catalog: backend.discovery.result?.catalog,
  };
}
