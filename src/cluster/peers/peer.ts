/** What is known of one other apiserver, and for how long. */
import type { Catalog } from '../../routing/view.ts';
import type { ApiserverIdentity, SidecarRecord } from '../leases/format.ts';

/** Apiservers renew every 10 s. */
export const RUNNING_MS = 25_000;
/** How long a server that has just started, and isn't read, makes unknown paths answer 503. */
export const START_GRACE_MS = { withSidecar: 30_000, without: 15_000 };

/** What direct contact with its sidecar shows. */
export interface Contact {
  /** Its apiserver answers, ready or not. */
  readonly answers: boolean;
  readonly catalog: Catalog | undefined;
  /** `catalog` is of the process that is running now. */
  readonly fresh: boolean;
  /** It is ready, and what it serves is being read for the first time, or again after a sign of change. */
  readonly beingRead: boolean;
}

/**
 * Times are this process's own monotonic ones, taken when a change is seen. The times inside Leases are only compared
 * for equality, so no clock needs to be right. A Lease that is deleted or garbled erases nothing: only time does.
 */
export class Peer {
  readonly id: string;
  identity: ApiserverIdentity | undefined;
  record: SidecarRecord | undefined;
  readonly #memoryMs: number;
  #contact: Contact = { answers: false, catalog: undefined, fresh: false, beingRead: false };
  #aliveAt: number;
  #sidecarSeenAt = -Infinity;
  #renewedAt = -Infinity;
  #startedAt = -Infinity;
  /** It has been out of reach since it was last read, and no sign of life has followed yet. */
  #lost = false;
  /** It has restarted after its sidecar was removed, so that sidecar's Lease may describe another release. */
  #outlivedRecord = false;

  constructor(id: string, memoryMs: number, now: number) {
    this.id = id;
    this.#memoryMs = memoryMs;
    this.#aliveAt = now;
  }

  /** True if this shows a restart. */
  sawIdentity(identity: ApiserverIdentity, now: number): boolean {
    const earlier = this.identity;
    const restarted = earlier !== undefined && earlier.holder !== identity.holder;
    this.identity = identity;
    if (!restarted && earlier?.renewTime === identity.renewTime) return false;
    const cameBack = restarted || (earlier !== undefined && now - this.#renewedAt > RUNNING_MS);
    // At first sight, a sidecar's Lease already says what it serves.
    if (cameBack || (earlier ? this.#lost : !this.record?.catalog)) this.#started(now);
    if (cameBack && !this.hasSidecar(now)) this.#outlivedRecord = true;
    this.#aliveAt = this.#renewedAt = now;
    return restarted;
  }

  /** True if it now describes another catalog. */
  sawRecord(record: SidecarRecord, now: number): boolean {
    const earlier = this.record;
    if (earlier?.renewTime !== record.renewTime) {
      this.#sidecarSeenAt = now;
      this.#outlivedRecord = false;
    }
    const changed = record.catalog !== undefined && !sameRelease(earlier?.catalog, record.catalog);
    // Keeping the object lets caches that are keyed by it stay warm.
    this.record = { ...record, catalog: changed ? record.catalog : earlier?.catalog };
    return changed && earlier !== undefined;
  }

  sawContact(contact: Contact, now: number): void {
    if (this.#contact.fresh && !contact.fresh) this.#lost = true;
    if (contact.answers && !contact.fresh && !this.#contact.answers) this.#started(now);
    if (contact.fresh) {
      this.#lost = false;
      this.#startedAt = -Infinity;
    }
    if (contact.answers) this.#aliveAt = this.#sidecarSeenAt = now;
    this.#contact = contact;
  }

  /** Leases couldn't be seen or renewed for the last `ms`, so silence in that time means nothing. */
  excuse(ms: number, now: number): void {
    this.#aliveAt += ms;
    this.#sidecarSeenAt += ms;
    // It may take a whole period to renew again.
    if (now - ms - this.#renewedAt < RUNNING_MS) this.#renewedAt = now;
  }

  /** The server itself is the better source, unless it is out of reach and its Lease says something else. */
  get catalog(): Catalog | undefined {
    const { catalog, fresh } = this.#contact;
    const told = this.#outlivedRecord ? undefined : this.record?.catalog;
    return fresh || !told || sameRelease(catalog, told) ? catalog : told;
  }

  running(now: number): boolean {
    return this.#contact.answers || now - this.#renewedAt < RUNNING_MS;
  }

  remembered(now: number): boolean {
    return this.running(now) || now - this.#aliveAt < this.#memoryMs;
  }

  /** False once its sidecar has been gone so long that it must have been removed. */
  hasSidecar(now: number): boolean {
    return this.record !== undefined && now - this.#sidecarSeenAt < Math.max(this.#memoryMs, RUNNING_MS);
  }

  /** It has just started, and may serve something that nobody knows of. */
  unread(now: number): boolean {
    return this.#contact.beingRead || now - this.#startedAt < START_GRACE_MS[this.record ? 'withSidecar' : 'without'];
  }

  #started(now: number): void {
    this.#startedAt = now;
    this.#lost = false;
  }
}

export function sameRelease(a: Catalog | undefined, b: Catalog | undefined): boolean {
  return a?.digest === b?.digest && a?.gitVersion === b?.gitVersion && a?.version.minor === b?.version.minor;
}
