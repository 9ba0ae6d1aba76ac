import { hasStatus, type KubeClient } from '../kube/client.ts';
import { Backoff, Waker } from '../runtime/wait.ts';
import { Trouble, type Logger } from '../telemetry/log.ts';
import { LEASES_PATH, sidecarLeaseName, writeSidecarLease, type Lease, type SidecarRecord } from './leases.ts';

const RENEW_MS = 10_000;

/** Renews this sidecar's Lease. It is left in place at shutdown: peers that start meanwhile need it most then. */
export class OwnLease {
  /** It has been written at least once, so peers can find this sidecar. */
  written = false;
  readonly #client: KubeClient;
  readonly #record: () => Omit<SidecarRecord, 'renewTime'>;
  readonly #trouble: Trouble;
  readonly #waker = new Waker();

  constructor(client: KubeClient, record: () => Omit<SidecarRecord, 'renewTime'>, log: Logger) {
    this.#client = client;
    this.#record = record;
    this.#trouble = new Trouble(log, "cannot renew the sidecar's Lease", "renewed the sidecar's Lease");
  }

  renewSoon(): void {
    this.#waker.wake();
  }

  async run(signal: AbortSignal): Promise<void> {
    const backoff = new Backoff(100, 2000);
    while (!signal.aborted) {
      try {
        await this.#renew(signal);
        this.written = true;
        this.#trouble.clear();
        backoff.reset();
        await this.#waker.sleep(RENEW_MS, signal);
      } catch (error) {
        if (!signal.aborted && !hasStatus(error, 409)) this.#trouble.report(error);
        await this.#waker.sleep(backoff.next(), signal);
      }
    }
  }

  async #renew(signal: AbortSignal): Promise<void> {
    const path = `${LEASES_PATH}/${sidecarLeaseName(this.#record().id)}`;
    const existing = await this.#client.json<Lease>({ path, signal }).catch((error: unknown) => {
      if (hasStatus(error, 404)) return undefined;
      throw error;
    });
    // A MicroTime has exactly six decimals.
    const body = writeSidecarLease(
      { ...this.#record(), renewTime: new Date().toISOString().replace('Z', '000Z') },
      existing,
    );
    await this.#client.json(
      existing ? { method: 'PUT', path, body, signal } : { method: 'POST', path: LEASES_PATH, body, signal },
    );
  }
}
