/**
 * Answers a client's pings in the server's place, for as long as the server's output is flowing or waiting.
 *
 * A server closes its socket as soon as it has written its last byte. If a ping reaches that socket, the kernel discards
 * whatever it has yet to send, so a slow `kubectl exec` or `kubectl cp` loses its end. The socket buffers that a proxy adds
 * would make that more likely. They would also delay the pongs, and kubectl gives up on a WebSocket after a minute without one.
 */
import type { Writable } from 'node:stream';
import { FrameCutter, type Protocol } from './frames.ts';

/** A server that has sent nothing for this long is quiet. kubectl pings every 5 s, so a pong doesn't make a server look busy. */
const QUIET_MS = 4000;
/** A client that pings and doesn't read gets no more pongs than this from uvip. Its further pings go to the server. */
const MAX_UNSENT_PONGS = 64;

export class PingAnswerer {
  readonly #protocol: Protocol;
  readonly #client: Writable;
  readonly #server: Writable;
  readonly #clientFrames: FrameCutter;
  readonly #serverFrames: FrameCutter;
  /** The start of what may be a ping. kubectl writes a SPDY ping in several parts. */
  #held: Buffer | undefined;
  #lastOutputAt = -Infinity;
  /** Pongs that wait for the server's current frame to end, since nothing may be put inside a frame. */
  readonly #pongs: Buffer[] = [];
  #unsentPongs = 0;

  constructor(protocol: Protocol, client: Writable, server: Writable) {
    this.#protocol = protocol;
    this.#client = client;
    this.#server = server;
    this.#clientFrames = new FrameCutter(protocol);
    this.#serverFrames = new FrameCutter(protocol);
  }

  /** Writes the client's bytes to the server, without the pings that uvip takes. */
  toServer(chunk: Buffer): void {
    this.#server.cork();
    for (const { bytes, startsFrame, endsFrame } of this.#clientFrames.cut(chunk)) {
      const held = this.#held;
      const part = held ? Buffer.concat([held, bytes]) : bytes;
      const mayBePing = (startsFrame || held !== undefined) && this.#protocol.mayBePing(part);
      this.#held = mayBePing && !endsFrame ? part : undefined;
      if (!mayBePing || (endsFrame && !this.#takes(part))) this.#server.write(part);
    }
    this.#server.uncork();
  }

  /** Writes the server's bytes to the client, with the waiting pongs at the end of the frame that is under way. */
  toClient(chunk: Buffer): void {
    this.#lastOutputAt = performance.now();
    const [first] = this.#serverFrames.cut(chunk);
    if (this.#pongs.length === 0 || !first?.endsFrame) return void this.#client.write(chunk);
    this.#client.write(first.bytes);
    this.#sendPongs();
    this.#client.write(chunk.subarray(first.bytes.length));
  }

  /** Answers or drops the ping, and gives true. Gives false if the server should get the ping, which keeps a quiet stream alive. */
  #takes(ping: Buffer): boolean {
    // The server has finished, so nothing can answer. The client may still be reading what the kernel holds for it.
    if (this.#client.writableEnded) return true;
    const isBusy = performance.now() - this.#lastOutputAt < QUIET_MS || this.#client.writableNeedDrain;
    if (!isBusy || this.#unsentPongs === MAX_UNSENT_PONGS) return false;
    this.#unsentPongs++;
    this.#pongs.push(this.#protocol.pongTo(ping));
    if (this.#serverFrames.isBetweenFrames) this.#sendPongs();
    return true;
  }

  #sendPongs(): void {
    for (const pong of this.#pongs.splice(0)) this.#client.write(pong, () => this.#unsentPongs--);
  }
}
