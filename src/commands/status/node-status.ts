/**
 * Finds out who is alive now. A Lease outlives its holder, and the time in it comes from another clock, so the only
 * proof of life is to see it change.
 */
import { sidecarLeaseName, type ApiserverIdentity, type SidecarRecord } from '../../cluster/leases/format.ts';
import { RUNNING_MS } from '../../cluster/peers/peer.ts';
import { parseReport, type Report } from '../../cluster/leases/report.ts';
import { hasStatus } from '../../kube/client.ts';
import { sleep } from '../../runtime/wait.ts';
import type { Leases } from '../../cluster/leases/list.ts';

const POLL_MS = 500;
/** A balancer may hand out a server that has just gone. */
const TRIES = 3;

/** One apiserver and its sidecar. */
export interface NodeStatus {
  readonly id: string;
  readonly hostname: string;
  readonly identity: ApiserverIdentity | undefined;
  readonly record: SidecarRecord | undefined;
  /** Why its sidecar's Lease can't be read, if it can't. */
  readonly garbled: string | undefined;
  /** The apiserver has been seen to renew its Lease. */
  readonly renewed: boolean;
  /** Undefined unless its sidecar has been seen to write it. */
  readonly report: Report | undefined;
}

export class Survey {
  readonly #hostnames = new Map<string, string>();
  /** By Lease name. */
  readonly #renewals = new Map<string, { renewTime: string; seenAt: number }>();
  #isFirstLook = true;

  /** Takes leases one after another. A server whose Leases vanish meanwhile stays in the result. */
  look({ identities, sidecars, garbled }: Leases, now: number): NodeStatus[] {
    for (const { id, hostname } of [...sidecars, ...identities]) {
      this.#hostnames.set(id, hostname || (this.#hostnames.get(id) ?? id));
    }
    const nodes = [...this.#hostnames].map(([id, hostname]) => {
      const identity = identities.find((candidate) => candidate.id === id);
      const record = sidecars.find((candidate) => candidate.id === id);
      const reported = record !== undefined && this.#isFresh(sidecarLeaseName(id), record.renewTime, now);
      const report = parseReport(record?.report);
      const unreadable = garbled.find(({ lease }) => lease === sidecarLeaseName(id))?.cause;
      return {
        id,
        hostname,
        identity,
        record,
        garbled: reported && !report ? 'it has no readable report' : unreadable,
        renewed: identity !== undefined && this.#isFresh(id, identity.renewTime, now),
        report: reported ? report : undefined,
      };
    });
    this.#isFirstLook = false;
    return nodes.sort((a, b) => a.hostname.localeCompare(b.hostname, 'en', { numeric: true }));
  }

  #isFresh(lease: string, renewTime: string, now: number): boolean {
    let renewal = this.#renewals.get(lease);
    if (renewal?.renewTime !== renewTime) {
      renewal = { renewTime, seenAt: this.#isFirstLook ? -Infinity : now };
      this.#renewals.set(lease, renewal);
    }
    return now - renewal.seenAt < RUNNING_MS;
  }
}

/** What a server's own sidecar says of it. */
export function ownPeerStatus({ id, report }: NodeStatus) {
  return report?.servers.find((server) => server.id === id);
}

/** Waiting longer would tell nothing more about it. */
export function isSettled(node: NodeStatus): boolean {
  // A running sidecar soon repairs a Lease that is garbled.
  if (!node.report && (node.record || node.garbled)) return false;
  return node.renewed || ownPeerStatus(node)?.healthy === false;
}

/** Looks until every server is settled, or `timeoutMs` have passed since the first look. */
export async function survey(
  read: () => Promise<Leases>,
  timeoutMs: number,
  signal: AbortSignal,
): Promise<NodeStatus[]> {
  const state = new Survey();
  let deadline: number | undefined;
  for (;;) {
    const leases = await withRetries(read, signal);
    const now = performance.now();
    deadline ??= now + timeoutMs;
    const nodes = state.look(leases, now);
    if (nodes.every(isSettled) || now >= deadline) return nodes;
    await sleep(Math.min(POLL_MS, deadline - now), signal);
    if (signal.aborted) throw new Error('interrupted');
  }
}

export async function withRetries<T>(read: () => Promise<T>, signal: AbortSignal): Promise<T> {
  for (let tries = 1; ; tries++) {
    try {
      return await read();
    } catch (error) {
      if (signal.aborted) throw new Error('interrupted', { cause: error });
      if (tries === TRIES || hasStatus(error, 401, 403, 404)) throw error;
      await sleep(POLL_MS, signal);
    }
  }
}
