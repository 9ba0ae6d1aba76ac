import type { ClientHttp2Session, ClientHttp2Stream } from 'node:http2';

/** Between two rounds, so that a client that never stops cancelling leaves its other streams time to flow. */
const REST_MS = 20;

/**
 * Cancels streams without harm to the others on their connection.
 *
 * nghttp2 counts each frame that arrives for a cancelled stream as an attack, and after about a thousand it stops the
 * whole session without telling Node. One busy watch can have that many on the way. So every stream's window is first
 * set to zero: once the server has acknowledged that, it has no data on the way and can send none.
 */
export class Canceller {
  readonly #session: ClientHttp2Session;
  readonly #windowBytes: number;
  #waiting: ClientHttp2Stream[] = [];
  #busy = false;

  constructor(session: ClientHttp2Session, windowBytes: number) {
    this.#session = session;
    this.#windowBytes = windowBytes;
  }

  cancel(stream: ClientHttp2Stream): void {
    // No more of a body may follow: the write gate counts a request that is cut off as never sent.
    if (stream.pending || stream.closed || !stream.writableEnded) return reset(stream);
    this.#waiting.push(stream);
    if (!this.#busy) this.#round();
  }

  #round(): void {
    this.#busy = this.#waiting.length > 0;
    if (!this.#busy) return;
    this.#setWindow(0, () => {
      for (const stream of this.#waiting.splice(0)) reset(stream);
      // SETTINGS frames jump the queue, so one more round trip lets the resets arrive before the window opens.
      this.#setWindow(0, () => {
        this.#setWindow(this.#windowBytes, () => setTimeout(() => this.#round(), REST_MS).unref());
      });
    });
  }

  /** `then` is called once the server has agreed. If it never does, the session is destroyed with all its streams. */
  #setWindow(initialWindowSize: number, then: () => void): void {
    if (!this.#session.destroyed) this.#session.settings({ initialWindowSize }, then);
  }
}

/** With an error, or a body that was cut short would look whole. */
function reset(stream: ClientHttp2Stream): void {
  stream.destroy(new Error('cancelled'));
}
