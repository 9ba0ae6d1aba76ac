/** Just enough of SPDY and WebSocket to tell where a frame ends, and to answer a client's ping. */
import { firstHeader, type HeaderList } from '../../http/headers.ts';

export interface Protocol {
  /** The size of the frame that starts with these bytes, or undefined if they are too few to tell. */
  frameSize(start: Buffer): number | undefined;
  /** Whether a frame that starts with these bytes may be a client's ping. For a whole frame, the answer is certain. */
  mayBePing(start: Buffer): boolean;
  pongTo(ping: Buffer): Buffer;
}

/** No frame needs more bytes than this to show its size. */
const SIZE_BYTES = 10;
const NO_BYTES = Buffer.alloc(0);

/** A control frame of version 3 and type 6, with a 4-byte ID. */
const SPDY_PING = Buffer.from('8003000600000004', 'hex');

const SPDY: Protocol = {
  frameSize: (start) => (start.length < 8 ? undefined : 8 + start.readUIntBE(5, 3)),
  // An even ID is the client's answer to a ping of the server.
  mayBePing: (start) => SPDY_PING.every((byte, i) => (start[i] ?? byte) === byte) && (start[11] ?? 1) % 2 === 1,
  pongTo: (ping) => ping,
};

const WEBSOCKET_PING = 0x89;
const WEBSOCKET_PONG = 0x8a;
const MASKED = 0x80;
/** In a frame's second byte, these two values say that the payload's size is in the bytes that follow. */
const SIZE_IN_2_BYTES = 126;
const SIZE_IN_8_BYTES = 127;

const WEBSOCKET: Protocol = {
  frameSize(start) {
    const [, second] = start;
    if (second === undefined) return undefined;
    const maskBytes = second & MASKED ? 4 : 0;
    const size = second & ~MASKED;
    if (size === SIZE_IN_2_BYTES) return start.length < 4 ? undefined : 4 + maskBytes + start.readUInt16BE(2);
    if (size === SIZE_IN_8_BYTES)
      return start.length < 10 ? undefined : 10 + maskBytes + Number(start.readBigUInt64BE(2));
    return 2 + maskBytes + size;
  },
  mayBePing: ([first, second = MASKED]) =>
    first === WEBSOCKET_PING && second >= MASKED && second < MASKED + SIZE_IN_2_BYTES,
  pongTo(ping) {
    const payload = ping.subarray(6).map((byte, i) => byte ^ ping.readUInt8(2 + (i % 4)));
    return Buffer.from([WEBSOCKET_PONG, payload.length, ...payload]);
  },
};

/** The protocol that a 101 answer has agreed on, if it is one of Kubernetes' own. uvip doesn't read any other protocol. */
export function protocolOf(headers: HeaderList): Protocol | undefined {
  const upgrade = firstHeader(headers, 'upgrade')?.toLowerCase();
  if (upgrade === 'spdy/3.1') return SPDY;
  const subprotocol = firstHeader(headers, 'sec-websocket-protocol');
  return upgrade === 'websocket' && subprotocol?.endsWith('.k8s.io') ? WEBSOCKET : undefined;
}

/** Part of one frame, or all of it. */
export interface Piece {
  readonly bytes: Buffer;
  readonly startsFrame: boolean;
  readonly endsFrame: boolean;
}

/** Follows the frames in one direction, and keeps nothing of their payload. */
export class FrameCutter {
  readonly #protocol: Protocol;
  /** These describe the current frame: its first bytes, its size once those bytes show it, and how many bytes have passed. */
  #start = NO_BYTES;
  #size: number | undefined;
  #passed = 0;

  constructor(protocol: Protocol) {
    this.#protocol = protocol;
  }

  get isBetweenFrames(): boolean {
    return this.#passed === 0;
  }

  cut(chunk: Buffer): Piece[] {
    const pieces: Piece[] = [];
    for (let rest = chunk; rest.length > 0;) {
      const piece = this.#next(rest);
      pieces.push(piece);
      rest = rest.subarray(piece.bytes.length);
    }
    return pieces;
  }

  #next(rest: Buffer): Piece {
    const startsFrame = this.isBetweenFrames;
    if (this.#size === undefined) {
      this.#start = Buffer.concat([this.#start, rest.subarray(0, SIZE_BYTES)]);
      this.#size = this.#protocol.frameSize(this.#start);
    }
    const bytes = rest.subarray(0, (this.#size ?? Infinity) - this.#passed);
    this.#passed += bytes.length;
    const endsFrame = this.#passed === this.#size;
    if (endsFrame) {
      this.#start = NO_BYTES;
      this.#size = undefined;
      this.#passed = 0;
    }
    return { bytes, startsFrame, endsFrame };
  }
}
