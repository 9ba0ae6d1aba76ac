import { hasStatus } from '../../kube/client.ts';
import { sleep, Waker } from '../../runtime/wait.ts';
import { ErrorLogger, type Logger } from '../../runtime/log.ts';
import { CRDS_PATH } from '../crd.ts';
import { fenceName } from './fence.ts';
import type { GateCluster } from '../ports.ts';

/** A new server's fence may be seen before its Lease. A mistake is cheap: its sidecar makes the fence again. */
const GRACE_MS = 10_000;

type Cluster = Pick<GateCluster, 'view' | 'onViewChange' | 'localClient'>;

/** Deletes the fence CRDs of apiservers that have left the cluster. */
export class FenceSweeper {
  readonly #cluster: Cluster;
  readonly #log: Logger;
  readonly #waker = new Waker();
  readonly #fences = new Set<string>();

  constructor(cluster: Cluster, log: Logger) {
    this.#cluster = cluster;
    this.#log = log;
  }

  observe(name: string, exists: boolean): void {
    if (exists) this.#fences.add(name);
    else this.#fences.delete(name);
    this.#waker.wake();
  }

  async run(signal: AbortSignal): Promise<void> {
    const errorLog = new ErrorLogger(this.#log, 'cannot delete a fence CRD', 'deleting fence CRDs again');
    this.#cluster.onViewChange(() => this.#waker.wake());
    while (!signal.aborted) {
      const candidates = this.#orphans();
      if (candidates.length === 0) {
        await this.#waker.sleep(3_600_000, signal);
        continue;
      }
      await sleep(GRACE_MS, signal);
      try {
        for (const name of this.#orphans().filter((orphan) => candidates.includes(orphan)))
          await this.#delete(name, signal);
        errorLog.clear();
      } catch (error) {
        if (!signal.aborted) errorLog.report(error);
      }
    }
  }

  #orphans(): string[] {
    const { complete, servers } = this.#cluster.view();
    if (!complete) return [];
    return [...this.#fences].filter((name) => !servers.some(({ id }) => fenceName(id) === name));
  }

  async #delete(name: string, signal: AbortSignal): Promise<void> {
    try {
      await this.#cluster.localClient.json({ method: 'DELETE', path: `${CRDS_PATH}/${name}`, signal });
      this.#log.info({ crd: name }, 'deleted the fence of a departed apiserver');
    } catch (error) {
      // Another sidecar was quicker.
      if (!hasStatus(error, 404, 409)) throw error;
    }
    this.#fences.delete(name);
  }
}
