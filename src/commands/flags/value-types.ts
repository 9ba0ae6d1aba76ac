import { isIP } from 'node:net';
import { parseHostPort, type HostPort } from '../../http/address.ts';
import type { ValueType } from './parse.ts';

function checked(placeholder: string, accepts: (text: string) => boolean, expected: string): ValueType<string> {
  return {
    placeholder,
    parse(value) {
      if (!accepts(value)) throw new Error(`expected ${expected}`);
      return value;
    },
  };
}

export const text = (placeholder: string) => checked(placeholder, (value) => value !== '', 'a value');
export const file = text('FILE');
export const ipAddress = checked('IP', (value) => isIP(value) !== 0, 'an IP address');

export const headerName: ValueType<string> = {
  placeholder: 'HEADER',
  parse: (value) =>
    checked('', (name) => /^[\w!#$%&'*+.^`|~-]+$/.test(name), 'a header name')
      .parse(value.trim())
      .toLowerCase(),
};

export function oneOf<const T extends string>(...choices: T[]): ValueType<T> {
  return checked(
    choices.join('|'),
    (value) => choices.includes(value as T),
    `one of ${choices.join(', ')}`,
  ) as ValueType<T>;
}

function numeric(placeholder: string, form: RegExp, noun: string, min: number, max: number): ValueType<number> {
  const inRange = (value: string) => form.test(value) && Number(value) >= min && Number(value) <= max;
  const type = checked(placeholder, inRange, `${noun} from ${min} to ${max}`);
  return { placeholder, parse: (value) => Number(type.parse(value)) };
}

export const integer = (min: number, max: number) => numeric('N', /^\d+$/, 'a whole number', min, max);
export const fraction = (max: number) => numeric('FRACTION', /^(\d+\.?\d*|\.\d+)$/, 'a number', 0, max);
export const port = numeric('PORT', /^\d+$/, 'a port', 1, 65535);

export const hostPort: ValueType<HostPort> = { placeholder: 'HOST:PORT', parse: parseHostPort };

export const httpsUrl: ValueType<HostPort> = {
  placeholder: 'URL',
  parse(value) {
    const url = URL.parse(value);
    if (url?.protocol !== 'https:' || url.href !== `${url.origin}/`) {
      throw new Error('expected https://HOST:PORT, such as https://127.0.0.2:6443');
    }
    return parseHostPort(`${url.hostname}:${url.port || 443}`);
  },
};

const UNIT_BYTES: Record<string, number> = { Mi: 2 ** 20, Gi: 2 ** 30, M: 1e6, G: 1e9 };

/** A Kubernetes quantity, as in a container's memory limit. */
export const byteSize: ValueType<number> = {
  placeholder: 'SIZE',
  parse(value) {
    const [, amount, unit = ''] = /^(\d+(?:\.\d+)?)([MG]i?)$/.exec(value) ?? [];
    const bytes = Number(amount) * (UNIT_BYTES[unit] ?? NaN);
    // Any less would leave no room for one body of the largest size that the apiserver takes.
    if (!(bytes >= 32 * 2 ** 20)) throw new Error('expected a size of 32Mi or more, such as 512Mi or 2Gi');
    return bytes;
  },
};

const UNIT_MS: Record<string, number> = { ms: 1, s: 1000, m: 60_000, h: 3_600_000 };
const DURATION_PART = /(\d+(?:\.\d+)?|\.\d+)(ms|s|m|h)/g;

/** Go's spelling, in milliseconds. */
export const duration: ValueType<number> = {
  placeholder: 'DURATION',
  parse(value) {
    if (value === '0') return 0;
    if (value === '' || value.replace(DURATION_PART, '') !== '') {
      throw new Error('expected a duration with a unit, such as 500ms, 10s or 1h30m');
    }
    let ms = 0;
    for (const [, amount, unit = ''] of value.matchAll(DURATION_PART)) ms += Number(amount) * (UNIT_MS[unit] ?? 0);
    // Node's timers fire at once beyond 24.8 days.
    if (ms > 24 * 24 * 3_600_000) throw new Error('expected at most 576h');
    return ms;
  },
};
