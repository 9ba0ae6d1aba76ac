import { isUsable } from '../routing/view.ts';
import type { Gate } from './gate/state.ts';
import type { GateTable } from './gate/table.ts';
import type { GateCluster, StuckGates } from './ports.ts';

/** As long as a write waits by default, and longer than a gate takes to fail open. */
export const STUCK_AFTER_MS = 10_000;
/** Each new answer rewrites the sidecar's Lease, and an error's text may differ at every try. */
const KEEP_MS = 10_000;
const MAX_NAMED = 10;
const MAX_CAUSE_LENGTH = 400;

export const NONE_STUCK: StuckGates = { count: 0, gates: [] };

export interface StuckGateCheckOptions {
  readonly cluster: Pick<GateCluster, 'view'>;
  readonly gates: Pick<GateTable, 'known' | 'get'>;
  /** Whether the CRDs have been listed since the local apiserver started. */
  readonly isSynced: () => boolean;
  /** The last error of this CRD's publication, or of the fence. */
  readonly failureOf: (name: string) => string | undefined;
}

/** Finds the gates that stay shut although their apiserver could take writes, and says why. */
export class StuckGateCheck {
  readonly #options: StuckGateCheckOptions;
  #usableSince: number | undefined;
  #last = NONE_STUCK;
  #lastAt = -Infinity;

  constructor(options: StuckGateCheckOptions) {
    this.#options = options;
  }

  /** To be asked about once a second, since that is also how it learns when the apiserver came back. */
  current(): StuckGates {
    const now = performance.now();
    const found = this.#find(now);
    if (found.count === 0 || this.#last.count === 0 || now - this.#lastAt >= KEEP_MS) {
      this.#last = found;
      this.#lastAt = now;
    }
    return this.#last;
  }

  #find(now: number): StuckGates {
    const { cluster, gates, isSynced } = this.#options;
    // While the apiserver is down its gates are meant to be shut, so that time doesn't count.
    this.#usableSince = isUsable(cluster.view().local) ? (this.#usableSince ?? now) : undefined;
    if (this.#usableSince === undefined || now - this.#usableSince < STUCK_AFTER_MS) return NONE_STUCK;
    if (!isSynced()) {
      return { count: 1, gates: [{ crd: '*', cause: "the CRDs have not been listed; the sidecar's log says why" }] };
    }
    const stuck = [...gates.known()]
      .filter(({ closedAt = now }) => now - closedAt >= STUCK_AFTER_MS)
      .sort((a, b) => (a.crd.name < b.crd.name ? -1 : 1));
    const named = stuck.slice(0, MAX_NAMED).map(({ crd: { name } }) => {
      return { crd: name, cause: this.causeOf(name) };
    });
    return { count: stuck.length, gates: named };
  }

  causeOf(name: string): string {
    return this.#causeOf(name, this.#options.gates.get(name)).slice(0, MAX_CAUSE_LENGTH);
  }

  /** In the order of a gate's steps. */
  #causeOf(name: string, gate: Gate | undefined): string {
    if (gate?.crd === undefined) return 'its watch has not shown the CRD';
    if (gate.crd.stage === 'pending') return 'the CRD is not established';
    if (gate.draining && gate.inFlight.size > 0) return 'the apiserver has not answered earlier writes';
    if (gate.held && (gate.finished || gate.unfenced)) return 'a change of the CRD is holding it';
    return this.#options.failureOf(name) ?? 'the fence and the publication have not finished';
  }
}
