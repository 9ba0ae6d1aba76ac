/**
 * Header lines as `[name, value, name, value, ...]`, with lower-case names and one character per byte.
 * A list, because header objects join repeated lines, and Kubernetes reads one group or protocol per line.
 */
export type HeaderList = readonly string[];

export function firstHeader(headers: HeaderList, name: string): string | undefined {
  for (let i = 0; i < headers.length; i += 2) {
    if (headers[i] === name) return headers[i + 1];
  }
  return undefined;
}

export function headerValues(headers: HeaderList, name: string): string[] {
  return filterHeaders(headers, (candidate) => candidate === name).filter((_, i) => i % 2 === 1);
}

export function filterHeaders(headers: HeaderList, keep: (name: string, value: string) => boolean): string[] {
  const kept: string[] = [];
  for (let i = 0; i < headers.length; i += 2) {
    const name = headers[i] as string;
    const value = headers[i + 1] as string;
    if (keep(name, value)) kept.push(name, value);
  }
  return kept;
}

export function headerBytes(headers: HeaderList): number {
  return headers.reduce((bytes, text) => bytes + text.length, 0);
}

export function withoutHeaders(headers: HeaderList, ...names: string[]): string[] {
  return filterHeaders(headers, (name) => !names.includes(name));
}

/** Replaces every line called `name` with one. */
export function withHeader(headers: HeaderList, name: string, value: string): string[] {
  return [...withoutHeaders(headers, name), name, value];
}

/** undici's form: a repeated header has an array of values. */
export type HeaderFields = Readonly<Record<string, string | string[] | undefined>>;

export function fieldLines(fields: HeaderFields, keep: (name: string) => boolean = () => true): string[] {
  const lines: string[] = [];
  for (const name in fields) {
    const value = fields[name];
    if (value === undefined || !keep(name)) continue;
    if (typeof value === 'string') lines.push(name, value);
    else for (const each of value) lines.push(name, each);
  }
  return lines;
}

/** From Node's `rawHeaders`. */
export function toHeaderList(raw: readonly string[]): string[] {
  return raw.map((text, i) => (i % 2 === 0 ? text.toLowerCase() : text));
}

/** As much as the apiserver takes. */
export const MAX_HEADER_BYTES = 2 ** 20 + 4096;
/** HTTP/2 counts 32 bytes for each line, so the size is what binds. */
export const MAX_HTTP2_HEADER_LINES = MAX_HEADER_BYTES / 32;

// Headers that `Connection` names are not dropped as well: the apiserver honours them, `Impersonate-User` included.
const CONNECTION_HEADERS = new Set([
  'connection',
  'http2-settings',
  'keep-alive',
  'proxy-connection',
  'te',
  'trailer',
  'transfer-encoding',
  'upgrade',
]);

/** False for HTTP/2's pseudo-headers, and for headers about one connection. */
export function isEndToEnd(name: string): boolean {
  return name[0] !== ':' && !CONNECTION_HEADERS.has(name);
}
