import { pino, type Logger } from 'pino';

export type { Logger };

export function createLogger(level: string): Logger {
  return pino({
    level,
    base: null,
    timestamp: pino.stdTimeFunctions.isoTime,
    formatters: { level: (label) => ({ level: label }) },
    // Only the message: errors of HTTP libraries carry request details, tokens among them.
    serializers: { err: errorMessage },
  });
}

export function errorMessage(error: unknown): string {
  if (error instanceof AggregateError && error.message === '') return error.errors.map(errorMessage).join('; ');
  return error instanceof Error ? error.message : String(error);
}

/** A fault that may last: logged when it starts, when its cause changes, and when it ends. */
export class ErrorLogger {
  readonly #log: Logger;
  readonly #started: string;
  readonly #ended: string;
  #cause: string | undefined;

  constructor(log: Logger, started: string, ended: string) {
    this.#log = log;
    this.#started = started;
    this.#ended = ended;
  }

  report(error: unknown): void {
    // Ports, versions and durations differ between two reports of one cause.
    const cause = errorMessage(error).replace(/\d{4,}/g, '');
    if (cause !== this.#cause) this.#log.warn({ err: error }, this.#started);
    this.#cause = cause;
  }

  clear(): void {
    if (this.#cause !== undefined) this.#log.info(this.#ended);
    this.#cause = undefined;
  }
}
