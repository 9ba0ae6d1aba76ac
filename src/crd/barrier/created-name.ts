import { gunzipSync } from 'node:zlib';
import protobuf from 'protobufjs/minimal.js';
import { firstHeader } from '../../http/headers.ts';
import type { Reply } from '../../http/reply.ts';

/** The `k8s\0` that precedes a protobuf envelope. */
const MAGIC_BYTES = 4;

interface Named {
  readonly metadata?: { readonly name?: unknown };
  /** A Table. */
  readonly rows?: readonly { readonly cells?: readonly unknown[] }[];
  /** A Status. */
  readonly details?: { readonly name?: unknown };
}

/** The name of the object that a reply is about. Undefined unless it is JSON or protobuf, as nearly all are. */
export function nameInReply({ headers, body }: Reply): string | undefined {
  const type = firstHeader(headers, 'content-type') ?? '';
  try {
    const bytes = firstHeader(headers, 'content-encoding') === 'gzip' ? gunzipSync(body) : body;
    if (type.startsWith('application/json')) {
      const { metadata, rows, details } = JSON.parse(bytes.toString()) as Named;
      const name = metadata?.name ?? rows?.[0]?.cells?.[0] ?? details?.name;
      return typeof name === 'string' ? name : undefined;
    }
    if (type.startsWith('application/vnd.kubernetes.protobuf')) {
      // Unknown.raw, then metadata, then name. A CRD and its metadata-only form agree on these numbers.
      const name = [2, 1, 1].reduce(field, bytes.subarray(MAGIC_BYTES));
      return Buffer.from(name).toString();
    }
  } catch {
    // A body that doesn't parse is like one in an unknown encoding: the caller falls back on a dry run, or warns.
  }
  return undefined;
}

/** Throws if the message has no such field. */
function field(message: Uint8Array, number: number): Uint8Array {
  const reader = protobuf.Reader.create(message);
  for (;;) {
    const tag = reader.uint32();
    if (tag >>> 3 === number) return reader.bytes();
    reader.skipType(tag & 7);
  }
}
