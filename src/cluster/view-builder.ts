import type { StorageVersion } from '../kube/storage-version.ts';
import type { Server, View } from '../routing/view.ts';
import type { Backend } from './backend/backend.ts';
import type { PeerSummary } from './peers/tracker.ts';
import { storedKeysByServer } from './stored-keys.ts';

export interface Sources {
  readonly local: Pick<Backend, 'healthy' | 'state' | 'frontProxy' | 'catalog'>;
  /** The sidecar's Lease says what the local apiserver serves. */
  readonly announced: boolean;
  /** Undefined until the Leases have been listed. */
  readonly peers: PeerSummary | undefined;
  readonly leasesCurrent: boolean;
}

const NO_KEYS: ReadonlySet<string> = new Set();

/** Turns what the watchers know into the snapshot that requests read. */
export class ViewBuilder {
  readonly #self: Pick<Server, 'id' | 'hostname'>;
  readonly #storageVersions: () => Iterable<StorageVersion>;
  #storedKeys: Map<string, Set<string>> | undefined;

  constructor(self: Pick<Server, 'id' | 'hostname'>, storageVersions: () => Iterable<StorageVersion>) {
    this.#self = self;
    this.#storageVersions = storageVersions;
  }

  storageVersionsChanged(): void {
    this.#storedKeys = undefined;
  }

  /** Returns `previous` itself if nothing has changed. */
  build({ local: backend, announced, peers, leasesCurrent }: Sources, previous?: View): View {
    const { state, frontProxy, catalog } = backend;
    const local: Server = {
      ...this.#self,
      local: true,
      hasSidecar: true,
      running: state === 'ready' || state === 'unready',
      // An object of a new resource mustn't be made here while the other sidecars would still answer 404 for it.
      healthy: backend.healthy && (announced || previous?.local.healthy === true),
      takesOurWord: frontProxy.current !== undefined,
      catalog: catalog.reading?.catalog,
      storedKeys: NO_KEYS,
    };
    const others = peers?.servers.map((peer) => this.#withStoredKeys(peer)) ?? [];
    const synced = peers !== undefined && catalog.reading !== undefined;
    const view = {
      synced,
      complete: synced && leasesCurrent && !peers.anyUnread && (catalog.fresh || !local.running),
      local,
      servers: [local, ...others].sort((a, b) => (a.id < b.id ? -1 : 1)),
      sharedKeys: catalog.reading?.sharedKeys ?? NO_KEYS,
    };
    return previous && sameView(previous, view) ? previous : view;
  }

  #withStoredKeys(peer: PeerSummary['servers'][number]): Server {
    if (peer.catalog && peer.hasSidecar) return { ...peer, storedKeys: NO_KEYS };
    this.#storedKeys ??= storedKeysByServer(this.#storageVersions());
    const storedKeys = this.#storedKeys.get(peer.id);
    // The apiserver writes these itself, so they are newer than anything that a removed sidecar left.
    return storedKeys ? { ...peer, catalog: undefined, storedKeys } : { ...peer, storedKeys: NO_KEYS };
  }
}

function sameView(a: View, b: View): boolean {
  const sameFields = <T extends object>(x: T, y: T | undefined, ...skip: string[]) =>
    (Object.keys(x) as (keyof T & string)[]).every((key) => skip.includes(key) || x[key] === y?.[key]);
  return (
    sameFields(a, b, 'local', 'servers') &&
    a.servers.length === b.servers.length &&
    a.servers.every((server, i) => sameFields(server, b.servers[i]))
  );
}
