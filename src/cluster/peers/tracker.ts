import { formatHostPort, type HostPort } from '../../http/address.ts';
import type { Catalog } from '../../routing/view.ts';
import type { Logger } from '../../runtime/log.ts';
import type { ApiserverIdentity, SidecarRecord } from '../leases/format.ts';
import type { ServerFacts } from '../view-builder.ts';
import { Peer } from './peer.ts';
import type { Backend } from '../backend/backend.ts';

interface Options {
  readonly memoryMs: number;
  readonly log: Logger;
  /** Makes and starts a backend, which runs until `signal` aborts. */
  readonly startBackend: (id: string, address: HostPort, signal: AbortSignal) => Backend;
}

/** What the Leases of the other apiservers say now. */
export interface PeerLeases {
  readonly identities: ReadonlyMap<string, ApiserverIdentity>;
  readonly records: ReadonlyMap<string, SidecarRecord>;
  /** They are being watched, through an apiserver that is ready. */
  readonly current: boolean;
}

export interface PeerSummary {
  readonly servers: ServerFacts[];
  readonly anySyncing: boolean;
  /** Their sidecars have gone for good, and those sidecars' Leases say nothing that still holds. */
  readonly departed: string[];
}

/** The other apiservers, with a backend for each that has a sidecar. */
export class PeerTracker {
  readonly #options: Options;
  readonly #peers = new Map<string, Peer>();
  readonly #backends = new Map<string, { backend: Backend; stop: AbortController }>();
  readonly #loggedState = new Map<string, string>();
  #staleSince: number | undefined;

  constructor(options: Options) {
    this.#options = options;
  }

  backend(id: string): Backend | undefined {
    return this.#backends.get(id)?.backend;
  }

  backends(): Backend[] {
    return [...this.#backends.values()].map(({ backend }) => backend);
  }

  stop(): void {
    for (const id of this.#backends.keys()) this.#stopBackend(id);
  }

  update({ identities, records, current }: PeerLeases, now: number): PeerSummary {
    if (this.#staleSince !== undefined) {
      for (const peer of this.#peers.values()) peer.discount(now - this.#staleSince, now);
    }
    this.#staleSince = current ? undefined : now;
    for (const id of [...identities.keys(), ...records.keys()]) {
      if (!this.#peers.has(id)) this.#peers.set(id, new Peer(id, this.#options.memoryMs, now));
    }

    const summary = { servers: [] as PeerSummary['servers'], anySyncing: false, departed: [] as string[] };
    for (const [id, peer] of this.#peers) {
      this.#observe(peer, identities.get(id), records.get(id), now);
      const hasSidecar = peer.hasSidecar(now);
      this.#keepBackend(id, hasSidecar ? peer.record?.address : undefined);
      this.#logChange(peer, now);

      if (peer.remembered(now)) {
        // It still serves what it did when its sidecar went, and a 404 for that would be false.
        const catalog = hasSidecar || records.has(id) ? peer.catalog : undefined;
        summary.servers.push(this.#describe(peer, catalog, now));
        summary.anySyncing ||= peer.syncing(now);
        if (records.has(id) && !hasSidecar && !catalog && !peer.syncing(now)) summary.departed.push(id);
      } else if (!identities.has(id) && !hasSidecar) {
        if (records.has(id)) summary.departed.push(id);
        else this.#drop(id);
      }
    }
    return summary;
  }

  #observe(peer: Peer, identity: ApiserverIdentity | undefined, record: SidecarRecord | undefined, now: number): void {
    const backend = this.backend(peer.id);
    // A starting apiserver renews its Lease before it is ready. A probe now finds it before it has served anything.
    if (identity && identity.renewTime !== peer.identity?.renewTime) backend?.health.probeNow();
    const changed = record !== undefined && peer.observeRecord(record, now);
    const restarted = identity !== undefined && peer.observeIdentity(identity, now);
    if (changed || restarted) backend?.restarted();
    peer.observeBackend(
      {
        running: backend?.health.running ?? false,
        catalog: backend?.discovery.result?.catalog,
        synced: backend?.discovery.synced ?? false,
        syncing: backend?.health.state === 'ready' && backend.discovery.stale,
      },
      now,
    );
  }

  #describe(peer: Peer, catalog: Catalog | undefined, now: number): ServerFacts {
    const backend = this.backend(peer.id);
    return {
      id: peer.id,
      hostname: peer.identity?.hostname || (peer.record?.hostname ?? ''),
      local: false,
      hasSidecar: peer.hasSidecar(now),
      running: peer.running(now),
      healthy: backend?.healthy ?? false,
      lastResort: backend?.lastResort ?? false,
      acceptsFrontProxy: backend?.frontProxy.current !== undefined,
      catalog,
    };
  }

  #keepBackend(id: string, address: HostPort | undefined): void {
    const current = this.backend(id);
    const moved = !current?.address || !address || formatHostPort(current.address) !== formatHostPort(address);
    // A sidecar that answers where it was hasn't moved, whatever someone has written in its Lease.
    if (!moved || (address && current?.healthy)) return;
    this.#stopBackend(id);
    if (!address) return;
    const stop = new AbortController();
    this.#backends.set(id, { backend: this.#options.startBackend(id, address, stop.signal), stop });
  }

  #stopBackend(id: string): void {
    this.#backends.get(id)?.stop.abort();
    this.#backends.delete(id);
  }

  #drop(id: string): void {
    this.#peers.delete(id);
    this.#loggedState.delete(id);
  }

  #logChange(peer: Peer, now: number): void {
    const noSidecar = !peer.hasSidecar(now) && peer.running(now) && !peer.syncing(now);
    const state = noSidecar ? 'no-sidecar' : peer.remembered(now) ? 'known' : 'forgotten';
    if (state === this.#loggedState.get(peer.id)) return;
    this.#loggedState.set(peer.id, state);
    const fields = { peer: peer.id, hostname: peer.identity?.hostname };
    if (state === 'no-sidecar') this.#options.log.warn(fields, 'apiserver has no sidecar and gets no traffic');
    if (state === 'forgotten') this.#options.log.info(fields, 'forgot an apiserver that has been down too long');
  }
}
