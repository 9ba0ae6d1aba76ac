// Small writers of the two binary encodings, laid out as the apiserver lays them out.
import protobuf from 'protobufjs/minimal.js';

/** A protobuf message of strings and messages, by field number. */
export function message(fields: Record<number, string | Buffer>): Buffer {
  const writer = protobuf.Writer.create();
  for (const [number, value] of Object.entries(fields))
    writer.uint32((Number(number) << 3) | 2).bytes(Buffer.from(value));
  return Buffer.from(writer.finish());
}

export function envelope(kind: string, object: Buffer): Buffer {
  return Buffer.concat([Buffer.from('k8s\0'), message({ 1: message({ 1: 'v1', 2: kind }), 2: object, 3: '', 4: '' })]);
}

function head(major: number, argument: number): Buffer {
  if (argument < 24) return Buffer.of((major << 5) | argument);
  const size = [1, 2, 4].findIndex((bytes) => argument < 256 ** bytes);
  const bytes = Buffer.alloc(1 + 2 ** size, (major << 5) | (24 + size));
  bytes.writeUIntBE(argument, 1, 2 ** size);
  return bytes;
}

/** A Buffer stands for an item that is encoded already. */
function item(value): Buffer {
  if (Buffer.isBuffer(value)) return value;
  if (value === null || typeof value === 'boolean') return head(7, value === null ? 22 : 20 + Number(value));
  if (typeof value === 'string') return Buffer.concat([head(2, Buffer.byteLength(value)), Buffer.from(value)]);
  if (Array.isArray(value)) return Buffer.concat([head(4, value.length), ...value.map(item)]);
  if (typeof value === 'object') {
    return Buffer.concat([head(5, Object.keys(value).length), ...Object.entries(value).flat().map(item)]);
  }
  if (Number.isInteger(value) && Math.abs(value) < 2 ** 32) return value < 0 ? head(1, -1 - value) : head(0, value);
  const float = Buffer.alloc(9, 0xfb);
  float.writeDoubleBE(value, 1);
  return float;
}

/** With the tag that says "this is CBOR". */
export const cbor = (value) => Buffer.concat([head(6, 55799), item(value)]);
