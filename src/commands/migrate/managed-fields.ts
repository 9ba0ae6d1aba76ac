/**
 * Each entry of `managedFields` names the version that its manager wrote in, and server-side apply converts the object
 * to all of them. So once a version has left the CRD, every apply to an object with such an entry fails.
 */
import { isObject } from '../../runtime/json.ts';

export interface ManagedFieldsEntry {
  readonly manager?: string;
  readonly operation?: string;
  readonly apiVersion?: string;
  readonly subresource?: string;
  readonly fieldsV1?: object;
}

/**
 * Moves the entries of some API versions to another. Undefined if there are none.
 * Dropping them would be simpler, but their managers could then no longer remove a field by leaving it out.
 */
export function moveEntries(
  entries: readonly ManagedFieldsEntry[],
  from: readonly string[],
  apiVersion: string,
): ManagedFieldsEntry[] | undefined {
  const moves = (entry: ManagedFieldsEntry) => from.includes(entry.apiVersion ?? '');
  if (!entries.some(moves)) return undefined;
  // Of two entries with one identity, the apiserver would keep only the last.
  const moved = entries.map((entry) => (moves(entry) ? { ...entry, apiVersion } : entry));
  const twins = Map.groupBy(moved, (entry) =>
    JSON.stringify([entry.manager, entry.operation, entry.apiVersion, entry.subresource]),
  );
  return [...twins.values()].map((group) =>
    group.reduce((a, b) => ({ ...a, ...b, fieldsV1: union(a.fieldsV1 ?? {}, b.fieldsV1 ?? {}) })),
  );
}

/** In FieldsV1, a field that is owned is `{}`, or has the key `.` if anything below it is owned too. */
function union(a: object, b: object): object {
  const merged = new Map<string, unknown>(Object.entries(a));
  for (const [key, theirs] of Object.entries(b) as [string, unknown][]) {
    const ours = merged.get(key);
    if (!isObject(ours) || !isObject(theirs)) {
      merged.set(key, theirs);
      continue;
    }
    const oneIsLeaf = isEmpty(ours) !== isEmpty(theirs);
    merged.set(key, { ...(oneIsLeaf && { '.': {} }), ...union(ours, theirs) });
  }
  return Object.fromEntries(merged);
}

function isEmpty(fields: object): boolean {
  return Object.keys(fields).length === 0;
}
