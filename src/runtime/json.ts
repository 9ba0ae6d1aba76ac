import * as v from 'valibot';

/** Undefined if `text` isn't JSON. The parser's error is dropped on purpose: it quotes the text, which may be secret. */
export function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

export function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

/** Like `v.object`, which would also accept an array if every field is optional. Unknown fields are allowed. */
export function jsonObject<const Entries extends v.ObjectEntries>(entries: Entries) {
  return v.pipe(v.unknown(), v.check(isObject), v.object(entries));
}
