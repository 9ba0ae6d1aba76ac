import { sleep } from './wait.ts';

/** Resolves to whether `check` came true in time. It asks often at first, since the wait is usually milliseconds. */
export async function poll(check: () => Promise<boolean>, timeoutMs: number, signal: AbortSignal): Promise<boolean> {
  const deadline = performance.now() + timeoutMs;
  for (let pauseMs = 2; !(await check()); pauseMs = Math.min(pauseMs * 1.5, 200)) {
    if (performance.now() >= deadline) return false;
    await sleep(pauseMs, signal);
    signal.throwIfAborted();
  }
  return true;
}
