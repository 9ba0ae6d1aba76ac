/** How a write that asks for no change can still make one. */
import { isDeepStrictEqual } from 'node:util';
import { isObject } from '../../runtime/json.ts';

/** The part of a structural schema that decides what is defaulted and pruned. */
export interface Schema {
  readonly default?: unknown;
  readonly properties?: Readonly<Record<string, Schema>>;
  readonly additionalProperties?: Schema | boolean;
  readonly items?: Schema;
  readonly 'x-kubernetes-preserve-unknown-fields'?: boolean;
}

/** The items of a list may lack the first two. */
const BOOKKEEPING = new Set(['.apiVersion', '.kind', '.metadata.resourceVersion', '.metadata.managedFields']);

/** The paths at which two states of an object differ. Never the values, which may be secret. */
export function changedFields(before: unknown, after: unknown, path = ''): string[] {
  if (BOOKKEEPING.has(path)) return [];
  if (!isObject(before) || !isObject(after)) return isDeepStrictEqual(before, after) ? [] : [path];
  const keys = new Set([...Object.keys(before), ...Object.keys(after)]);
  return [...keys].flatMap((key) => changedFields(before[key], after[key], `${path}.${key}`));
}

export function hasDefaults(schema: Schema): boolean {
  const parts = [...Object.values(schema.properties ?? {}), schema.items, valuesOf(schema)];
  return schema.default !== undefined || parts.some((part) => part !== undefined && hasDefaults(part));
}

/** A read applies the defaults of the version that an object is stored in, so it gains the new ones by being moved. */
export function lacksDefault(schema: Schema | undefined, value: unknown): boolean {
  if (schema === undefined) return false;
  if (value === undefined || value === null) return schema.default !== undefined;
  if (Array.isArray(value)) return value.some((item) => lacksDefault(schema.items, item));
  if (!isObject(value)) return false;
  return (
    Object.entries(schema.properties ?? {}).some(([key, property]) => lacksDefault(property, value[key])) ||
    Object.values(value).some((entry) => lacksDefault(valuesOf(schema), entry))
  );
}

/** Whether `to` may prune something that `from` keeps. Without a conversion webhook, nothing moves it elsewhere. */
export function mayPrune(from: Schema, to: Schema): boolean {
  const keepsAll = (schema: Schema) => schema['x-kubernetes-preserve-unknown-fields'] === true;
  const loses = (part: Schema | undefined, counterpart: Schema | undefined) =>
    part !== undefined && (counterpart === undefined ? !keepsAll(to) : mayPrune(part, counterpart));
  const keys = new Set([...Object.keys(from.properties ?? {}), ...Object.keys(to.properties ?? {})]);
  const unknown = keepsAll(from) ? { 'x-kubernetes-preserve-unknown-fields': true } : undefined;
  return (
    (keepsAll(from) && !keepsAll(to)) ||
    loses(from.items, to.items) ||
    loses(valuesOf(from), valuesOf(to)) ||
    [...keys].some((key) => loses(from.properties?.[key] ?? unknown, to.properties?.[key] ?? valuesOf(to)))
  );
}

function valuesOf({ additionalProperties }: Schema): Schema | undefined {
  return additionalProperties === true ? {} : additionalProperties || undefined;
}
