import type { ServerHttp2Session } from 'node:http2';
import type { TLSSocket } from 'node:tls';
import { ClientCertificate } from '../identity/client-certificate.ts';
import type { ChannelOwner } from '../upstream/link.ts';

/** One client's connection. */
export class Connection implements ChannelOwner {
  readonly socket: TLSSocket;
  readonly address: string;
  readonly certificate: ClientCertificate | undefined;
  /** Set if it speaks HTTP/2. */
  session: ServerHttp2Session | undefined;
  /** Requests that are open on it. */
  open = 0;
  /** How many of those have a shared upstream connection. */
  sharing = 0;
  /** Bytes of their bodies that uvip holds. */
  heldBytes = 0;
  /** It gets no further requests once those that are open have ended. */
  retiring = false;
  readonly #closeListeners: (() => void)[] = [];
  #closed = false;

  constructor(socket: TLSSocket) {
    this.socket = socket;
    this.address = (socket.remoteAddress ?? '').replace(/^::ffff:(?=\d+\.)/, '');
    this.certificate = ClientCertificate.of(socket);
  }

  onClose(listener: () => void): void {
    if (this.#closed) process.nextTick(listener);
    else this.#closeListeners.push(listener);
  }

  /** Called by whoever sees it close first. */
  closed(): void {
    this.#closed = true;
    for (const listener of this.#closeListeners.splice(0)) listener();
  }

  /** Asks the client to reconnect, with GOAWAY or `Connection: close`. What is open goes on. */
  retire(): void {
    this.retiring = true;
    if (this.session) this.session.close();
    else if (this.open === 0) this.socket.destroySoon();
  }

  destroy(): void {
    this.session?.destroy();
    this.socket.destroy();
  }
}
