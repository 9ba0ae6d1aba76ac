import { createHash } from 'node:crypto';
import { promisify } from 'node:util';
import { constants, gzip } from 'node:zlib';
import { isObject } from '../../runtime/json.ts';
import type { Encoding } from './accept.ts';
import { compareNames } from '../merge/order.ts';
import type { Kind } from '../schema.ts';

/** The apiserver's own threshold. */
const GZIP_ABOVE_BYTES = 128 * 1024;

/** A merged document. Each encoding of it is made once, when first asked for. */
export class EncodedDocument {
  /** Depends on the content alone: not on the encoding, the order of fields, or who merged it. */
  readonly etag: string;
  /** Grows as encodings are made. */
  bytes: number;

  // Kept as text, which takes a fraction of the memory of the objects.
  readonly #json: Buffer;
  readonly #bodies = new Map<string, Promise<Buffer>>();

  constructor(document: object) {
    const digest = createHash('sha256').update(JSON.stringify(document, sortFields)).digest('hex');
    this.etag = `"${digest.toUpperCase()}"`;
    this.#json = Buffer.from(`${JSON.stringify(document)}\n`);
    this.bytes = this.#json.length;
  }

  async encode(encoding: Encoding, pretty: boolean, mayGzip: boolean): Promise<{ body: Buffer; gzipped: boolean }> {
    const name = encoding === 'json' && pretty ? 'pretty' : encoding;
    const body = name === 'json' ? this.#json : await this.#once(name, () => this.#convert(name));
    if (!mayGzip || body.length <= GZIP_ABOVE_BYTES) return { body, gzipped: false };
    const compress = () => promisify(gzip)(body, { level: constants.Z_BEST_SPEED });
    return { body: await this.#once(`${name}+gzip`, compress), gzipped: true };
  }

  // Few clients ask for YAML or protobuf here, so most sidecars never load those libraries.
  async #convert(name: 'pretty' | 'yaml' | 'protobuf'): Promise<Buffer> {
    const document = JSON.parse(this.#json.toString()) as { kind: Kind };
    if (name === 'pretty') return Buffer.from(JSON.stringify(document, undefined, 2));
    if (name === 'yaml') return (await import('./yaml.ts')).toYaml(document);
    return (await import('./protobuf.ts')).toProtobuf(document);
  }

  #once(name: string, make: () => Promise<Buffer>): Promise<Buffer> {
    const body = this.#bodies.get(name) ?? this.#count(name, make());
    this.#bodies.set(name, body);
    return body;
  }

  async #count(name: string, pending: Promise<Buffer>): Promise<Buffer> {
    try {
      const body = await pending;
      this.bytes += body.length;
      return body;
    } catch (error) {
      this.#bodies.delete(name);
      throw error;
    }
  }
}

function sortFields(_: string, value: unknown): unknown {
  return isObject(value) ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => compareNames(a, b))) : value;
}
