import { formatHostPort, type HostPort } from '../../http/address.ts';
import type { Catalog, Server } from '../../routing/view.ts';
import type { Logger } from '../../runtime/log.ts';
import type { ApiserverIdentity, SidecarRecord } from '../leases/format.ts';
import { Member } from './peer.ts';
import type { Monitor } from '../backend/backend.ts';

interface Options {
  readonly memoryMs: number;
  readonly log: Logger;
  /** Makes and starts a monitor, which runs until `signal` aborts. */
  readonly startMonitor: (id: string, address: HostPort, signal: AbortSignal) => Monitor;
}

/** What the Leases of the other apiservers say now. */
export interface PeerLeases {
  readonly identities: ReadonlyMap<string, ApiserverIdentity>;
  readonly records: ReadonlyMap<string, SidecarRecord>;
  /** They are being watched, through an apiserver that is ready. */
  readonly trustworthy: boolean;
}

export interface PeerSummary {
  readonly servers: Omit<Server, 'storedKeys'>[];
  readonly anyUnread: boolean;
  /** Their sidecars have gone for good, and those sidecars' Leases say nothing that still holds. */
  readonly departed: string[];
}

/** The other apiservers, with a monitor for each that has a sidecar. */
export class Peers {
  readonly #options: Options;
  readonly #members = new Map<string, Member>();
  readonly #monitors = new Map<string, { monitor: Monitor; stop: AbortController }>();
  readonly #standing = new Map<string, string>();
  #blindSince: number | undefined;

  constructor(options: Options) {
    this.#options = options;
  }

  monitor(id: string): Monitor | undefined {
    return this.#monitors.get(id)?.monitor;
  }

  monitors(): Monitor[] {
    return [...this.#monitors.values()].map(({ monitor }) => monitor);
  }

  stop(): void {
    for (const id of this.#monitors.keys()) this.#stopMonitor(id);
  }

  update({ identities, records, trustworthy }: PeerLeases, now: number): PeerSummary {
    if (this.#blindSince !== undefined) {
      for (const member of this.#members.values()) member.excuse(now - this.#blindSince, now);
    }
    this.#blindSince = trustworthy ? undefined : now;
    for (const id of [...identities.keys(), ...records.keys()]) {
      if (!this.#members.has(id)) this.#members.set(id, new Member(id, this.#options.memoryMs, now));
    }

    const summary = { servers: [] as PeerSummary['servers'], anyUnread: false, departed: [] as string[] };
    for (const [id, member] of this.#members) {
      this.#observe(member, identities.get(id), records.get(id), now);
      const hasSidecar = member.hasSidecar(now);
      this.#keepMonitor(id, hasSidecar ? member.record?.address : undefined);
      this.#report(member, now);

      if (member.remembered(now)) {
        // It still serves what it did when its sidecar went, and a 404 for that would be false.
        const catalog = hasSidecar || records.has(id) ? member.catalog : undefined;
        summary.servers.push(this.#describe(member, catalog, now));
        summary.anyUnread ||= member.unread(now);
        if (records.has(id) && !hasSidecar && !catalog && !member.unread(now)) summary.departed.push(id);
      } else if (!identities.has(id) && !hasSidecar) {
        if (records.has(id)) summary.departed.push(id);
        else this.#drop(id);
      }
    }
    return summary;
  }

  #observe(
    member: Member,
    identity: ApiserverIdentity | undefined,
    record: SidecarRecord | undefined,
    now: number,
  ): void {
    const monitor = this.monitor(member.id);
    // A starting apiserver renews its Lease before it is ready, which is the time to find out.
    if (identity && identity.renewTime !== member.identity?.renewTime) monitor?.suspect();
    const changed = record !== undefined && member.sawRecord(record, now);
    const restarted = identity !== undefined && member.sawIdentity(identity, now);
    if (changed || restarted) monitor?.restarted();
    member.sawContact(
      {
        answers: monitor?.state === 'ready' || monitor?.state === 'unready',
        catalog: monitor?.catalog.reading?.catalog,
        fresh: monitor?.catalog.fresh ?? false,
        beingRead: monitor?.state === 'ready' && monitor.catalog.doubted,
      },
      now,
    );
  }

  #describe(member: Member, catalog: Catalog | undefined, now: number): Omit<Server, 'storedKeys'> {
    const monitor = this.monitor(member.id);
    return {
      id: member.id,
      hostname: member.identity?.hostname || (member.record?.hostname ?? ''),
      local: false,
      hasSidecar: member.hasSidecar(now),
      running: member.running(now),
      healthy: monitor?.healthy ?? false,
      takesOurWord: monitor?.belief.current !== undefined,
      catalog,
    };
  }

  #keepMonitor(id: string, address: HostPort | undefined): void {
    const current = this.monitor(id);
    const moved = !current?.address || !address || formatHostPort(current.address) !== formatHostPort(address);
    // A sidecar that answers where it was hasn't moved, whatever someone has written in its Lease.
    if (!moved || (address && current?.healthy)) return;
    this.#stopMonitor(id);
    if (!address) return;
    const stop = new AbortController();
    this.#monitors.set(id, { monitor: this.#options.startMonitor(id, address, stop.signal), stop });
  }

  #stopMonitor(id: string): void {
    this.#monitors.get(id)?.stop.abort();
    this.#monitors.delete(id);
  }

  #drop(id: string): void {
    this.#members.delete(id);
    this.#standing.delete(id);
  }

  #report(member: Member, now: number): void {
    const bare = !member.hasSidecar(now) && member.running(now) && !member.unread(now);
    const standing = bare ? 'bare' : member.remembered(now) ? 'known' : 'forgotten';
    if (standing === this.#standing.get(member.id)) return;
    this.#standing.set(member.id, standing);
    const fields = { peer: member.id, hostname: member.identity?.hostname };
    if (standing === 'bare') this.#options.log.warn(fields, 'apiserver has no sidecar and gets no traffic');
    if (standing === 'forgotten') this.#options.log.info(fields, 'forgot an apiserver that has been down too long');
  }
}
