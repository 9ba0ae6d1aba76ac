/** Labels and annotations, by the apiserver's rules, so that a mistake shows at start and not as a refused write. */
import type { ValueType } from './parse.ts';

const NAME = /^[a-z0-9]([\w.-]{0,61}[a-z0-9])?$/i;
const PREFIX = /^[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*$/;
const NAME_RULE = "up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end";

export const annotation: ValueType<[string, string]> = {
  placeholder: 'KEY=VALUE',
  parse(text) {
    const [, prefix, name, value] = /^(?:([^/=]*)\/)?([^=]*)=(.*)$/s.exec(text) ?? [];
    if (name === undefined || value === undefined) throw new Error('expected KEY=VALUE');
    if (!NAME.test(name) || (prefix !== undefined && (prefix.length > 253 || !PREFIX.test(prefix)))) {
      throw new Error(`a key is ${NAME_RULE}, after an optional DNS name and '/'`);
    }
    return [prefix === undefined ? name : `${prefix}/${name}`, value];
  },
};

export const label: ValueType<[string, string]> = {
  placeholder: annotation.placeholder,
  parse(text) {
    const [key, value] = annotation.parse(text);
    if (value !== '' && !NAME.test(value)) throw new Error(`a label's value is ${NAME_RULE}`);
    return [key, value];
  },
};
