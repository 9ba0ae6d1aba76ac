import type { Credentials } from '../credentials/credentials.ts';
import { ErrorLogger, type Logger } from '../runtime/log.ts';

/**
 * Warns of a CA that uvip trusts and no apiserver does, since uvip would authenticate that CA's users as a front proxy.
 * It refuses nobody: the apiservers' ConfigMap can lag behind a rotation, and must not be able to lock the admin out.
 */
export class AuthorityCheck {
  readonly #checks;

  constructor({ clientCa, frontProxyCa }: Credentials, log: Logger) {
    // The ConfigMap's keys are the flags' names.
    const sources = { 'client-ca-file': clientCa, 'requestheader-client-ca-file': frontProxyCa };
    this.#checks = Object.entries(sources).map(([flag, source]) => {
      const started = "uvip trusts a CA that the apiservers don't";
      return {
        flag,
        source,
        errorLog: new ErrorLogger(log.child({ flag }), started, "uvip's CAs are the apiservers' again"),
      };
    });
  }

  review(published: Readonly<Record<string, string>>): void {
    const now = Date.now();
    for (const { flag, source, errorLog } of this.#checks) {
      const bundle = (published[flag] ?? '').replace(/\s/g, '');
      // The apiservers leave expired ones out.
      const unpublished = source.current.find(
        ({ raw, validToDate }) => validToDate.getTime() > now && !bundle.includes(raw.toString('base64')),
      );
      if (unpublished) errorLog.report(unpublished.subject);
      else errorLog.clear();
    }
  }
}
