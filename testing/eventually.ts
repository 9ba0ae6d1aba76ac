import { setTimeout as sleep } from 'node:timers/promises';

/** Thrown by a check to end the wait at once, when the condition can no longer come true. */
export class Hopeless extends Error {}

/** Repeats `check` until it gives a truthy value, which is returned. A throw counts as "not yet". */
export async function eventually<T>(
  what: string,
  check: () => T | Promise<T>,
  { timeout = 90_000, interval = 100 } = {},
): Promise<NonNullable<Exclude<T, false>>> {
  const deadline = performance.now() + timeout;
  for (;;) {
    let lastError = '';
    try {
      const value = await check();
      if (value) return value as NonNullable<Exclude<T, false>>;
    } catch (error) {
      if (error instanceof Hopeless) throw error;
      lastError = `: ${error instanceof Error ? error.message : String(error)}`;
    }
    if (performance.now() > deadline) throw new Error(`waited ${timeout / 1000} s for ${what}${lastError}`);
    await sleep(interval);
  }
}
