import type { Duplex } from 'node:stream';
import type { TLSSocket } from 'node:tls';
import { noteSpent } from '../runtime/spent-buffers.ts';

/** Tells the client that the server has switched protocols, and then carries bytes both ways until both have ended. */
export function tunnel(client: TLSSocket, server: Duplex, headers: readonly string[]): void {
  const lines = headers.map((text, i) => (i % 2 === 0 ? `${text}: ` : `${text}\r\n`));
  client.write(`HTTP/1.1 101 Switching Protocols\r\n${lines.join('')}\r\n`, 'latin1');
  client.setTimeout(0);
  for (const [from, to] of [
    [client, server],
    [server, client],
  ] as const) {
    // One side may finish sending, as at the end of stdin, and go on reading.
    from.allowHalfOpen = true;
    from.on('error', () => {});
    // After a clean end, what is still buffered for a slow reader must reach it.
    from.on('close', () => (from.readableEnded ? to.end(() => to.destroy()) : to.destroy()));
    from.pipe(to);
    from.on('data', noteSpent);
  }
}
