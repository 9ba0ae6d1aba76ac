import { setImmediate } from 'node:timers/promises';
import { stringify } from 'yaml';
import { compareNames } from '../merge/order.ts';

// Kubernetes reads and writes YAML 1.1, where `no`, the short name of nodes, is a boolean unless quoted.
const STYLE = { version: '1.1', indentSeq: false, sortMapEntries: true, lineWidth: 0 } as const;

/** Laid out like the apiserver's. Writing YAML is slow, so other requests get a turn after each item of a list. */
export async function toYaml(document: object): Promise<Buffer> {
  let text = '';
  for (const [key, value] of Object.entries(document).sort(([a], [b]) => compareNames(a, b))) {
    const items: unknown[] = Array.isArray(value) ? value : [];
    text += stringify({ [key]: items.length > 0 ? items.slice(0, 1) : (value as unknown) }, STYLE);
    for (const item of items.slice(1)) {
      await setImmediate();
      text += stringify([item], STYLE);
    }
  }
  return Buffer.from(text);
}
