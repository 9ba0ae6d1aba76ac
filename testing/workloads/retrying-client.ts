import type { ClientHttp2Session } from 'node:http2';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Endpoint, Identity, RequestOptions, Response, Watch } from '../index.ts';

const RETRIES = 10;

/** Behaves as client-go does: one HTTP/2 connection for as long as it lasts, and no retry but client-go's own. */
export class Client {
  /** How many answers uvip has given itself, the repeated ones too. */
  refusals = 0;
  readonly #endpoint: Endpoint;
  readonly #as: Identity;
  #session?: ClientHttp2Session;

  constructor(endpoint: Endpoint, as: Identity) {
    this.#endpoint = endpoint;
    this.#as = as;
  }

  /** Rejects if there was no answer. */
  async request(path: string, options: RequestOptions = {}): Promise<Response> {
    for (let retries = 0; ; retries++) {
      let response: Response;
      try {
        response = await this.#endpoint.request(path, { ...options, ...this.#connection() });
      } catch (error) {
        if ((options.method ?? 'GET') !== 'GET' || retries === RETRIES) throw error;
        await sleep(1000);
        continue;
      }
      if (response.headers['x-uvip-refusal']) this.refusals++;
      const seconds = /^\d+$/.exec(response.headers['retry-after'] ?? '')?.[0];
      const invited = seconds !== undefined && (response.status === 429 || response.status >= 500);
      if (!invited || retries === RETRIES) return response;
      await sleep(Number(seconds) * 1000);
    }
  }

  watch(path: string): Promise<Watch> {
    return this.#endpoint.watch(path, this.#connection());
  }

  close(): void {
    this.#session?.destroy();
  }

  #connection(): RequestOptions {
    if (!this.#session || this.#session.closed || this.#session.destroyed)
      this.#session = this.#endpoint.connect(this.#as);
    return { as: this.#as, http2: this.#session };
  }
}
