/**
 * A buffer is freed when V8 next collects its young objects. Passing bytes on makes few objects, so V8 would let over
 * 40 MiB of spent buffers pile up. The count is the whole process's, as the heap is.
 */
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';

const COLLECT_EVERY_BYTES = 8 * 2 ** 20;
/** Smaller ones, such as watch events, come with enough objects to bring the collections about. */
const LARGE_BYTES = 8 * 1024;

let spentBytes = 0;
let collect: ((options: { type: 'minor' }) => void) | undefined;

export function noteSpent({ length }: Buffer): void {
  if (length < LARGE_BYTES) return;
  spentBytes += length;
  if (spentBytes < COLLECT_EVERY_BYTES) return;
  spentBytes = 0;
  if (!collect) {
    setFlagsFromString('--expose-gc');
    collect = runInNewContext('gc') as typeof collect;
  }
  collect?.({ type: 'minor' });
}
