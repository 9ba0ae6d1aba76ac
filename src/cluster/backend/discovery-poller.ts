import type { KubeClient } from '../../kube/client.ts';
import { formatVersion } from '../../routing/version.ts';
import { sleep, Waker } from '../../runtime/wait.ts';
import { ErrorLogger, type Logger } from '../../runtime/log.ts';
import { readServer, type Reading } from './read-discovery.ts';

interface Options {
  readonly client: KubeClient;
  readonly canRead: () => boolean;
  readonly log: Logger;
  readonly onChange: () => void;
}

const REREAD_MS = 10_000;
const RETRY_MS = 1000;
/** Requests ask for a refresh, so this bounds what clients can make uvip do. */
const SHORTEST_GAP_MS = 50;

/** Keeps one server's catalog up to date. A failed read leaves the last good one in place. */
export class DiscoveryPoller {
  reading: Reading | undefined;
  /** `reading` is of the process that is running now. */
  fresh = false;
  /** A read of that process has ended, well or not. */
  tried = false;
  /** There is reason to think that `reading` is out of date, and no read has ended since. */
  doubted = true;

  readonly #options: Options;
  readonly #errorLog: ErrorLogger;
  readonly #waker = new Waker();
  #next = Promise.withResolvers<boolean>();
  #process = 0;
  #readWhole = true;
  #failures = 0;

  constructor(options: Options) {
    this.#options = options;
    this.#errorLog = new ErrorLogger(
      options.log,
      'cannot read what the apiserver serves',
      'reading the apiserver again',
    );
  }

  /** Resolves to whether a read that began after this call succeeded. */
  refresh(): Promise<boolean> {
    this.#waker.wake();
    return this.#next.promise;
  }

  /** Reads everything again now. */
  invalidate(): void {
    this.#readWhole = this.doubted = true;
    this.#waker.wake();
  }

  /** The process has gone. */
  forget(): void {
    this.#process++;
    this.fresh = this.tried = false;
    this.invalidate();
  }

  async run(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      const round = this.#next;
      this.#next = Promise.withResolvers();
      const succeeded = this.#options.canRead() && (await this.#read(signal));
      round.resolve(succeeded);
      await sleep(SHORTEST_GAP_MS, signal);
      await this.#waker.sleep(succeeded ? REREAD_MS : RETRY_MS, signal);
    }
    this.#next.resolve(false);
  }

  async #read(signal: AbortSignal): Promise<boolean> {
    const { client, log, onChange } = this.#options;
    const process = this.#process;
    const previous = this.#readWhole ? undefined : this.reading;
    this.#readWhole = false;
    const reading = await readServer(client, previous, signal).catch((error: unknown) => {
      // The first sign of an outage can come here before the health probe has it.
      const explained = signal.aborted || process !== this.#process || client.inOutage?.();
      if (!explained && ++this.#failures > 1) this.#errorLog.report(error);
      return undefined;
    });
    if (process !== this.#process) return false;

    const changed = this.doubted || (reading && (reading !== this.reading || !this.fresh));
    // True again only if it was invalidated during the read.
    this.doubted = this.#readWhole;
    this.#readWhole ||= !reading && !previous;
    this.tried = true;
    if (reading) {
      this.#failures = 0;
      this.#errorLog.clear();
      const { catalog } = reading;
      if (!this.fresh)
        log.info({ version: formatVersion(catalog.version), binary: catalog.gitVersion }, 'read apiserver');
      this.reading = reading;
      this.fresh = true;
    }
    if (changed) onChange();
    return reading !== undefined;
  }
}
