import { createHash } from 'node:crypto';
import { sleep, Waker } from '../../runtime/wait.ts';
import type { Logger } from '../../runtime/log.ts';
import type { Crd } from '../crd.ts';
import type { GateTable } from '../gate/table.ts';
import type { GateCluster } from '../ports.ts';
import { encodingVersion, publishedBy, storageVersionName } from '../storageversion/format.ts';

/** Shorter than a write waits, so that the first writes after a restart aren't refused. */
export const FAIL_OPEN_AFTER_MS = 5000;
const PAUSE_MS = 250;

export interface FailOpenOptions {
  readonly cluster: Pick<GateCluster, 'view' | 'storageVersions' | 'savedCrdDigest' | 'saveCrdDigest'>;
  readonly gates: GateTable;
  readonly log: Logger;
  /** Since when the local apiserver has been healthy with its CRDs synced. Undefined if it isn't. */
  readonly syncedSince: () => number | undefined;
}

/**
 * Carries knowledge of finished rounds over a restart, and opens the gates of unchanged CRDs when new rounds can't
 * finish. A dead webhook can block the fence, while its own recovery needs custom resources written.
 */
export class FailOpen {
  readonly #options: FailOpenOptions;
  readonly #waker = new Waker();
  /** The first list, until every gate has a round of its own or has inherited one. */
  #first: { readonly crds: readonly Crd[]; readonly digest: string } | undefined;
  #listedBefore = false;

  constructor(options: FailOpenOptions) {
    this.#options = options;
  }

  listed(): void {
    if (this.#listedBefore) return;
    this.#listedBefore = true;
    const crds = [...this.#options.gates.known()].map(({ crd }) => crd);
    this.#first = { crds, digest: crdDigest(crds) };
    this.#inherit();
  }

  wake(): void {
    this.#waker.wake();
  }

  async run(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      const waiting = this.#review();
      await sleep(PAUSE_MS, signal);
      if (!waiting) await this.#waker.sleep(3_600_000, signal);
    }
  }

  /** Returns whether some gate is still closed. */
  #review(): boolean {
    const { cluster, gates, log, syncedSince } = this.#options;
    const since = syncedSince();
    if (since === undefined) return false;
    this.#inherit();

    const known = [...gates.known()];
    const settled = known.flatMap(({ gate }) => gate.settled ?? []);
    // The previous process's digest is not overwritten while a gate has yet to settle: that gate may inherit by it.
    if (known.every(({ crd, gate }) => gate.settled || crd.stage === 'pending')) this.#first = undefined;
    if (this.#first === undefined) {
      const digest = crdDigest(settled);
      if (digest !== cluster.savedCrdDigest()) cluster.saveCrdDigest(digest);
    }

    let opened = 0;
    for (const { crd, gate, closedAt } of known) {
      if (closedAt === undefined || gate.unfenced) continue;
      if (performance.now() - Math.max(closedAt, since) < FAIL_OPEN_AFTER_MS) continue;
      gates.update(crd.name, () => gate.failOpen());
      if (gate.unfenced) opened++;
    }
    if (opened > 0) log.warn({ gates: opened }, 'opened the write gates of unchanged CRDs without a fence');
    return known.some(({ gate }) => !gate.open);
  }

  /** The Lease and the StorageVersions may be read after the CRDs, so this is tried more than once. */
  #inherit(): void {
    const { cluster, gates } = this.#options;
    const nothingChanged = this.#first?.digest === cluster.savedCrdDigest();
    for (const crd of this.#first?.crds ?? []) {
      if (gates.get(crd.name)?.settled !== undefined) continue;
      if (nothingChanged || this.#isPublished(crd)) gates.update(crd.name, (gate) => gate.inherit(crd));
    }
  }

  #isPublished(crd: Crd): boolean {
    const { cluster } = this.#options;
    const object = cluster.storageVersions.items?.get(storageVersionName(crd));
    const published = publishedBy(object, crd, cluster.view().local.id);
    return published?.generation === crd.generation && published.encodingVersion === encodingVersion(crd);
  }
}

/** Equal for two sets of CRDs exactly when the same ones are established, at the same generations. */
export function crdDigest(crds: readonly Crd[]): string {
  const lines = crds
    .filter(({ stage }) => stage === 'established')
    .map(({ uid, generation }) => `${uid} ${generation}`);
  return createHash('sha256').update(lines.sort().join('\n')).digest('hex').slice(0, 32);
}
