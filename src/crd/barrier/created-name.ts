import { gunzipSync } from 'node:zlib';
import { firstHeader } from '../../http/headers.ts';
import type { Reply } from '../../http/reply.ts';
import { protobufObjectField } from '../../kube/protobuf.ts';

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
      // `metadata`, then `name`. A CRD and its metadata-only form agree on these numbers.
      return protobufObjectField(bytes, [1, 1])?.toString();
    }
  } catch {
    // A body that doesn't parse is like one in an unknown encoding: the caller falls back on a dry run, or warns.
  }
  return undefined;
}
