import type { HeaderList } from './headers.ts';

/** A whole response. Whoever writes it to a client sets `content-length` from the body. */
export interface Reply {
  readonly status: number;
  readonly headers: HeaderList;
  readonly body: Buffer;
}

/** What to change in a client's request when sending it. The caller's identity and address always go along. */
export interface Variation {
  readonly method?: string;
  /** Path and query. */
  readonly target?: string;
  readonly headers?: HeaderList;
  readonly body?: Buffer;
  /** It is a read or a dry run, so its failure leaves no doubt about what was applied. */
  readonly harmless?: boolean;
}

/**
 * Sends a client's request, or a variation of it, to the chosen apiserver under that client's identity.
 * A rejection is a transport failure: let it propagate, and the proxy retries or answers 502 or 503 as is safe.
 */
export type SendAsCaller = (variation?: Variation) => Promise<Reply>;

export function jsonReply(value: unknown): Reply {
  return { status: 200, headers: ['content-type', 'application/json'], body: Buffer.from(JSON.stringify(value)) };
}
