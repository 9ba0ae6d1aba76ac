/** One request to one server, whichever protocol carries it. */
import type { Duplex } from 'node:stream';
import type { HeaderList } from '../http/headers.ts';

export interface Outgoing {
  readonly method: string;
  readonly target: string;
  readonly authority: string | undefined;
  /** End-to-end only. `content-length` counts only for a streamed body. */
  readonly headers: HeaderList;
  readonly body: Buffer | AsyncIterable<Buffer> | undefined;
  /** The protocol to switch to. */
  readonly upgrade: string | undefined;
  readonly longRunning: boolean;
}

/** After `onEnd`, `onUpgrade`, `onError` or the transfer's `abort`, nothing more is called. */
export interface Receiver {
  /** From here on, the server may have the request. */
  onSent(): void;
  onHead(status: number, headers: string[]): void;
  /** False pauses the transfer until `resume`. */
  onData(chunk: Buffer): boolean;
  onEnd(): void;
  /** `headers` are as the server spelled them. */
  onUpgrade(headers: readonly string[], socket: Duplex): void;
  /** `refused` is the server's word that it didn't process the request. */
  onError(error: Error, refused?: boolean): void;
}

export interface Transfer {
  /** What has arrived while it is paused. */
  readonly bufferedBytes: number;
  resume(): void;
  abort(): void;
}
