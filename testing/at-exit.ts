import { onExit } from 'signal-exit';

/** Runs once, however the process ends. With tap loaded, signal-exit alone misses an ordinary end. */
export function atExit(cleanUp: (code?: number | null) => void): void {
  let done = false;
  function once(code?: number | null): void {
    if (done) return;
    done = true;
    cleanUp(code);
  }
  process.once('exit', once);
  onExit(once);
}
