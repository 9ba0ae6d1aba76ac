import type { Duplex } from 'node:stream';
import type { TLSSocket } from 'node:tls';
import { toHeaderList } from '../../http/headers.ts';
import { noteSpent } from '../../runtime/spent-buffers.ts';
import { protocolOf } from './frames.ts';
import { PingAnswerer } from './pings.ts';

/** Tells the client that the server has switched protocols, and then carries bytes both ways until both have ended. */
export function tunnel(client: TLSSocket, server: Duplex, headers: readonly string[]): void {
  const lines = headers.map((text, i) => (i % 2 === 0 ? `${text}: ` : `${text}\r\n`));
  client.write(`HTTP/1.1 101 Switching Protocols\r\n${lines.join('')}\r\n`, 'latin1');
  client.setTimeout(0);
  const protocol = protocolOf(toHeaderList(headers));
  const pings = protocol && new PingAnswerer(protocol, client, server);
  carry(client, server, (chunk) => (pings ? pings.toServer(chunk) : server.write(chunk)));
  carry(server, client, (chunk) => (pings ? pings.toClient(chunk) : client.write(chunk)));
}

/** `write` passes a chunk of `from` on to `to`. */
function carry(from: Duplex, to: Duplex, write: (chunk: Buffer) => unknown): void {
  // One side may finish sending, as at the end of stdin, and go on reading.
  from.allowHalfOpen = true;
  from.on('error', () => {});
  from.on('data', (chunk: Buffer) => {
    write(chunk);
    noteSpent(chunk);
    if (to.writableNeedDrain) from.pause();
  });
  to.on('drain', () => from.resume());
  from.on('end', () => to.end());
  // After a clean end, what is still buffered for a slow reader must reach it.
  from.on('close', () => (from.readableEnded ? to.end(() => to.destroy()) : to.destroy()));
  if (from.readableEnded) to.end();
  from.resume();
}
