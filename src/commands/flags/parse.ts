import { parseArgs } from 'node:util';

/** One flag, declared once for parsing, `--help` and the docs. */
export interface Flag<T> {
  readonly description: string;
  /** Its value in the help, such as `FILE`. A flag without one is a switch. */
  readonly placeholder?: string;
  readonly short?: string;
  readonly default?: string;
  readonly required?: boolean;
  /** Gets every occurrence, or the default, or nothing. Throws an Error that says what was expected. */
  readonly parse: (values: readonly string[]) => T;
}

export type Flags = Record<string, Flag<unknown>>;
export type Values<F extends Flags> = { readonly [Name in keyof F]: ReturnType<F[Name]['parse']> };

/** A kind of value. `parse` throws an Error that says what was expected. */
export interface ValueType<T> {
  readonly placeholder: string;
  readonly parse: (text: string) => T;
}

// As with kube-apiserver, the last occurrence of a single-valued flag wins.
const last = (values: readonly string[]) => values.at(-1) ?? '';

export function required<T>(type: ValueType<T>, description: string): Flag<T> {
  return { description, placeholder: type.placeholder, required: true, parse: (values) => type.parse(last(values)) };
}

export function defaulted<T>(type: ValueType<T>, value: string, description: string): Flag<T> {
  return { ...required(type, description), required: false, default: value };
}

export function optional<T>(type: ValueType<T>, description: string): Flag<T | undefined> {
  const parse = (values: readonly string[]) => (values.length === 0 ? undefined : type.parse(last(values)));
  return { description, placeholder: type.placeholder, parse };
}

export function repeated<T>(type: ValueType<T>, description: string): Flag<T[]> {
  return { description, placeholder: type.placeholder, parse: (values) => values.map(type.parse) };
}

/** Comma-separated, repeated, or both. */
export function list<T>(type: ValueType<T>, description: string): Flag<T[]> {
  const items = (values: readonly string[]) => values.flatMap((value) => (value === '' ? [] : value.split(',')));
  return { description, placeholder: `${type.placeholder},...`, parse: (values) => items(values).map(type.parse) };
}

export function toggle(value: boolean, description: string): Flag<boolean> {
  function parse(values: readonly string[]): boolean {
    if (/^(true|t|1)$/i.test(last(values))) return true;
    if (/^(false|f|0)$/i.test(last(values))) return false;
    throw new Error('expected true or false');
  }
  return { description, default: String(value), parse };
}

export interface Parsed<F extends Flags> {
  /** Whole if there are no problems. */
  readonly values: Partial<Values<F>>;
  readonly operands: string[];
  readonly problems: string[];
}

/** Goes on after a mistake, so that all of them can be reported at once. */
export function parseFlags<F extends Flags>(flags: F, args: readonly string[]): Parsed<F> {
  const { given, operands, problems } = tokenize(flags, args);
  const values: Record<string, unknown> = {};
  for (const [name, flag] of Object.entries(flags)) {
    const texts = given.get(name) ?? (flag.default === undefined ? [] : [flag.default]);
    if (flag.required && texts.length === 0) {
      if (!given.has(name)) problems.push(`--${name} is required`);
      continue;
    }
    if (given.get(name)?.length === 0) continue;
    try {
      values[name] = flag.parse(texts);
    } catch (error) {
      problems.push(`--${name} ${JSON.stringify(texts.join(','))}: ${(error as Error).message}`);
    }
  }
  return { values: values as Partial<Values<F>>, operands, problems };
}

function tokenize(flags: Flags, args: readonly string[]) {
  const given = new Map<string, string[]>();
  const operands: string[] = [];
  const problems: string[] = [];
  const options = Object.fromEntries(
    Object.entries(flags).map(([name, { placeholder, short }]) => [
      name,
      { type: placeholder ? ('string' as const) : ('boolean' as const), ...(short && { short }) },
    ]),
  );
  // parseArgs would take the next flag for a missing value.
  const lacksValue = (arg: string, i: number) =>
    options[arg.slice(2)]?.type === 'string' && args[i + 1]?.startsWith('--');
  const missing = args.filter((arg, i) => arg.startsWith('--') && lacksValue(arg, i)).map((arg) => arg.slice(2));
  const rest = args.filter((arg, i) => !(arg.startsWith('--') && lacksValue(arg, i)));

  for (const token of parseArgs({ args: rest, options, strict: false, tokens: true }).tokens) {
    if (token.kind === 'positional') operands.push(token.value);
    if (token.kind !== 'option') continue;
    const flag = Object.hasOwn(flags, token.name) ? flags[token.name] : undefined;
    if (!flag) problems.push(`unknown flag ${token.rawName}`);
    else if (flag.placeholder && token.value === undefined) missing.push(token.name);
    else given.set(token.name, [...(given.get(token.name) ?? []), token.value ?? 'true']);
  }
  for (const name of missing) {
    problems.push(`--${name} needs a value`);
    given.set(name, []);
  }
  return { given, operands, problems };
}
