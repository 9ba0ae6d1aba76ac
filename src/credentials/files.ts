import { readFileSync } from 'node:fs';
import { errorMessage } from '../runtime/log.ts';

/** Reads a file as text, or throws an Error that names it. */
export type ReadText = (path: string) => string;

const CAUSES: Record<string, string> = {
  ENOENT: 'no such file',
  EACCES: 'permission denied',
  EISDIR: 'it is a directory',
};

/** Takes the byte order marks and UTF-16 that Windows tools write. */
export const readText: ReadText = (path) => {
  let bytes: Buffer;
  try {
    bytes = readFileSync(path);
  } catch (error) {
    const cause = CAUSES[(error as NodeJS.ErrnoException).code ?? ''] ?? errorMessage(error);
    throw new Error(`cannot read ${path}: ${cause}`, { cause: error });
  }
  const mark = bytes.toString('hex', 0, 2);
  const encoding = { fffe: 'utf-16le', feff: 'utf-16be' }[mark] ?? 'utf-8';
  return new TextDecoder(encoding).decode(bytes);
};

/** A value made from files, which follows them as they change and keeps the last good one. */
export class Reloadable<T> {
  current: T;
  readonly #load: (read: ReadText) => T;
  /** What each file held at the last load, good or bad. */
  #loaded = new Map<string, string | undefined>();
  #pending: string | undefined;

  /** Throws if the files are no good. */
  constructor(load: (read: ReadText) => T) {
    this.#load = load;
    this.current = this.#loadNow();
  }

  /**
   * True if `current` changed; throws once for each bad state of the files. A change counts only when two polls in a
   * row see it, since a bundle or a token caught half-written can look whole.
   */
  poll(): boolean {
    const contents = JSON.stringify([...this.#loaded.keys()].map(readOrNothing));
    const settled = contents === this.#pending;
    this.#pending = contents;
    if (!settled || contents === JSON.stringify([...this.#loaded.values()])) return false;
    this.current = this.#loadNow();
    return true;
  }

  #loadNow(): T {
    this.#loaded = new Map();
    return this.#load((path) => {
      this.#loaded.set(path, undefined);
      const text = readText(path);
      this.#loaded.set(path, text);
      return text;
    });
  }
}

function readOrNothing(path: string): string | undefined {
  try {
    return readText(path);
  } catch {
    return undefined;
  }
}
