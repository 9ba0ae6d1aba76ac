// Work as a count, so that a test of cost gives the same result on a busy machine.
// Import this before the code to be counted: V8 counts the blocks only of functions that it compiles afterwards.
import { Session } from 'node:inspector';

const session = new Session();
session.connect();
session.post('Profiler.enable');
session.post('Profiler.startPreciseCoverage', { callCount: true, detailed: true });

/** Since the last call. The session answers at once, being in this thread. */
function blocksRun(): number {
  let blocks = 0;
  session.post('Profiler.takePreciseCoverage', (_, { result }) => {
    const ranges = result
      .filter(({ url }) => url.includes('/src/') && !url.includes('/node_modules/'))
      .flatMap(({ functions }) => functions.flatMap((each) => each.ranges));
    for (const { count } of ranges) blocks += count;
  });
  return blocks;
}

/** How many blocks of `src/` ran, plus how many pieces `split` made, which no block shows. */
export function countWork(work: () => unknown): number {
  // oxlint-disable-next-line typescript/unbound-method -- it is called with its own `this`
  const { split } = String.prototype;
  let pieces = 0;
  blocksRun();
  String.prototype.split = function (this: string, ...args: unknown[]) {
    const result: string[] = Reflect.apply(split, this, args);
    pieces += result.length;
    return result;
  };
  try {
    work();
  } finally {
    String.prototype.split = split;
  }
  return blocksRun() + pieces;
}
