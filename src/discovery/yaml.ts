import { setImmediate } from 'node:timers/promises';
import { stringify } from 'yaml';
import { compareNames } from './order.ts';

// Kubernetes reads and writes YAML 1.1, where `no`, the short name of nodes, is a boolean unless quoted.
const STYLE = { version: '1.1', indentSeq: false, sortMapEntries: true, lineWidth: 0 } as const;
const ITEMS_PER_TURN = 10;

/** Laid out like the apiserver's. Writing YAML is slow, so other requests get turns during a long list. */
export async function toYaml(document: object): Promise<Buffer> {
  let text = '';
  for (const [key, value] of Object.entries(document).sort(([a], [b]) => compareNames(a, b))) {
    if (!Array.isArray(value)) {
      text += stringify({ [key]: value as unknown }, STYLE);
      continue;
    }
    text += stringify({ [key]: value.slice(0, ITEMS_PER_TURN) }, STYLE);
    for (let start = ITEMS_PER_TURN; start < value.length; start += ITEMS_PER_TURN) {
      await setImmediate();
      text += stringify(value.slice(start, start + ITEMS_PER_TURN), STYLE);
    }
  }
  return Buffer.from(text);
}
