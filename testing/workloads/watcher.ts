import { setTimeout as sleep } from 'node:timers/promises';
import type { Client } from './retrying-client.ts';

/** Follows a collection as an informer does, and can tell afterwards which creations it wasn't told of. */
export class Watcher {
  /** How often a watch ended, and the next one went on from the same version with an event. */
  resumptions = 0;
  notFound = 0;
  readonly #client: Client;
  readonly #path: string;
  readonly #added = new Set<string>();
  /** The stretches of history that a 410 made it skip. A restarted apiserver has none of its past. */
  readonly #skipped: [after: number, upTo: number][] = [];
  #version = 0;
  #mustList = true;
  #interrupted = false;

  constructor(client: Client, path: string) {
    this.#client = client;
    this.#path = path;
  }

  /** `created` has each object's resourceVersion at its creation, by name. */
  missed(created: Map<string, number>): string[] {
    const wasSkipped = (version: number) => this.#skipped.some(([after, upTo]) => version > after && version <= upTo);
    return [...created]
      .filter(([name, version]) => !this.#added.has(name) && !wasSkipped(version))
      .map(([name]) => name);
  }

  async run(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      // An informer tries again whatever the error.
      await (this.#mustList ? this.#list() : this.#watch(signal)).catch(() => {});
      await sleep(50);
    }
    this.#client.close();
  }

  async #list(): Promise<void> {
    const { status, json } = await this.#client.request(`${this.#path}?limit=1`);
    if (status === 404) this.notFound++;
    if (status !== 200) return;
    const version = Number(json.metadata.resourceVersion);
    this.#skipped.push([this.#version, version]);
    this.#version = version;
    this.#mustList = this.#interrupted = false;
  }

  async #watch(signal: AbortSignal): Promise<void> {
    const watch = await this.#client.watch(`${this.#path}?watch=1&resourceVersion=${this.#version}`);
    if (watch.status === 404) this.notFound++;
    if (watch.status === 410) this.#mustList = true;
    while (watch.status === 200 && !signal.aborted && (!watch.outcome || watch.events.length > 0)) {
      for (const event of watch.events.splice(0)) this.#apply(event);
      await sleep(50);
    }
    watch.close();
    this.#interrupted = true;
  }

  #apply({ type, object }): void {
    if (type === 'ERROR') {
      this.#mustList = object.code === 410;
      return;
    }
    if (this.#interrupted) this.resumptions++;
    this.#interrupted = false;
    if (type === 'ADDED') this.#added.add(object.metadata.name);
    this.#version = Number(object.metadata.resourceVersion);
  }
}
