import * as v from 'valibot';
import { parse as parseYaml } from 'yaml';
import { firstHeader } from '../http/headers.ts';
import type { Reply } from '../http/reply.ts';
import { cborString } from './cbor.ts';
import { protobufObjectField } from './protobuf.ts';

const NAMED = v.object({ details: v.object({ name: v.string() }) });
/** `Status.details`, then `name`. */
const PROTOBUF_PATH = [5, 1];

/** The object that a Status is about. Empty if it names none, or if the reply is no Status. */
export function statusDetailsName({ headers, body }: Reply): string {
  const nameIn = (status: unknown) => (v.is(NAMED, status) ? status.details.name : '');
  try {
    switch (firstHeader(headers, 'content-type')?.split(';')[0]) {
      case 'application/json':
        return nameIn(JSON.parse(body.toString()));
      case 'application/yaml':
        return nameIn(parseYaml(body.toString(), { logLevel: 'error' }));
      case 'application/cbor':
        return cborString(body, ['details', 'name']) ?? '';
      case 'application/vnd.kubernetes.protobuf':
        return protobufObjectField(body, PROTOBUF_PATH)?.toString() ?? '';
      case undefined:
      default:
        return '';
    }
  } catch {
    // A body that doesn't parse, such as the empty one of a HEAD, names nothing.
    return '';
  }
}
