import protobuf, { type Writer } from 'protobufjs/minimal.js';
import type { Kind } from '../schema.ts';
import { MESSAGES, type Field, type Message } from './protobuf-messages.ts';

const MAGIC = Buffer.from('k8s\0');
const VARINT = 0;
const LENGTH_DELIMITED = 2;

const VERBS: Message = { items: { id: 1, type: 'string', repeated: true } };

/** A document that conforms to its schema, in Kubernetes' envelope, byte for byte as the apiserver writes it. */
export function toProtobuf(document: { readonly kind: Kind; readonly apiVersion?: string }): Buffer {
  const envelope: Message = {
    typeMeta: { id: 1, type: { apiVersion: { id: 1, type: 'string' }, kind: { id: 2, type: 'string' } } },
    raw: { id: 2, type: MESSAGES[document.kind] },
    contentEncoding: { id: 3, type: 'string' },
    contentType: { id: 4, type: 'string' },
  };
  const writer = protobuf.Writer.create();
  writeFields(writer, envelope, { typeMeta: document, raw: document });
  return Buffer.concat([MAGIC, writer.finish()]);
}

function writeFields(writer: Writer, message: Message, object: unknown): void {
  for (const [name, field] of Object.entries(message)) {
    const value = (object as Record<string, unknown> | undefined)?.[name] ?? undefined;
    if (field.repeated) {
      for (const item of (value ?? []) as unknown[]) writeValue(writer, field, item);
    } else if (value !== undefined || !field.pointer) {
      writeValue(writer, field, value);
    }
  }
}

function writeValue(writer: Writer, { id, type }: Field, value: unknown): void {
  const isNumber = type === 'boolean' || type === 'integer';
  writer.uint32((id << 3) | (isNumber ? VARINT : LENGTH_DELIMITED));
  if (isNumber) {
    writer.int64(Number(value ?? 0));
  } else if (type === 'string') {
    writer.string((value ?? '') as string);
  } else {
    writer.fork();
    if (type === 'verbs') writeFields(writer, VERBS, { items: value });
    else writeFields(writer, type, value);
    writer.ldelim();
  }
}
