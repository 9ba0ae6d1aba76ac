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
export function parseFlags<F extends Flags>(flags: F, args: readonly string[], takesOperands = true): Parsed<F> {
  const { given, operands, problems } = tokenize(flags, args, takesOperands);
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

/** klog's, which come along when flags are copied from kube-apiserver or kubectl. */
const LOG_FLAGS = new Set(['v', 'vmodule']);

/** Spelled as for Kubernetes' programs. `node:util`'s parser would take `-v=2` for three flags, and `-o=json` for `=json`. */
function tokenize(flags: Flags, args: readonly string[], takesOperands: boolean) {
  const given = new Map<string, string[]>();
  const operands: string[] = [];
  const problems: string[] = [];
  const missing: string[] = [];
  const rest = [...args];
  for (let arg = rest.shift(); arg !== undefined; arg = rest.shift()) {
    if (arg === '--') operands.push(...rest.splice(0));
    else if (!/^-./.test(arg)) operands.push(arg);
    else {
      const { name, flag, attached } = lookUp(flags, arg);
      const hasNext = attached === undefined && rest[0] !== undefined && !rest[0].startsWith(flag ? '--' : '-');
      if (!flag) {
        problems.push(unknownFlag(flags, arg));
        // Its value is part of the same mistake.
        if (hasNext && (!takesOperands || LOG_FLAGS.has(name))) rest.shift();
        continue;
      }
      const bundles = !flag.placeholder && /^-[^-][^=]/.test(arg);
      if (bundles) rest.unshift(`-${attached}`);
      const value = bundles ? 'true' : (attached ?? (flag.placeholder ? hasNext && rest.shift() : 'true'));
      if (typeof value === 'string') given.set(name, [...(given.get(name) ?? []), value]);
      else missing.push(name);
    }
  }
  for (const name of missing) {
    problems.push(`--${name} needs a value`);
    given.set(name, []);
  }
  return { given, operands, problems };
}

/** Takes `--name`, `--name=VALUE`, `-n`, `-nVALUE` or `-n=VALUE`. */
function lookUp(flags: Flags, arg: string) {
  const [, long, longValue] = /^--([^=]*)(?:=(.*))?$/s.exec(arg) ?? [];
  // kube-apiserver takes underscores for dashes.
  const name = long?.replaceAll('_', '-') ?? Object.keys(flags).find((each) => flags[each]?.short === arg[1]);
  const shortValue = arg.length > 2 ? arg.slice(2).replace(/^=/, '') : undefined;
  return {
    name: name ?? arg.charAt(1),
    flag: name !== undefined && Object.hasOwn(flags, name) ? flags[name] : undefined,
    attached: long === undefined ? shortValue : longValue,
  };
}

function unknownFlag(flags: Flags, arg: string): string {
  const spelled = arg.replace(/=.*/s, '');
  const word = spelled.replace(/^--?/, '');
  if (Object.hasOwn(flags, word)) return `unknown flag ${spelled}: write --${word}`;
  const isLogFlag = Object.hasOwn(flags, 'log-level') && LOG_FLAGS.has(word.replace(/\d+$/, ''));
  return `unknown flag ${spelled}${isLogFlag ? ': use --log-level, such as --log-level=debug' : ''}`;
}
