import { LRUCache } from 'lru-cache';
import type { RequestInfo } from '../../kube/request-info.ts';
import type { Server } from '../../routing/view.ts';

/** A first error can have other causes, and etcd can be upgraded. */
const REMEMBER_FAILURE_MS = 60_000;
/** Before anything is known of a server. Each may have to be opened twice, which a burst of thousands can't afford. */
const MAX_TRIALS = 100;

/** Whether a server takes a watch that has both initial events and bookmarks, by how earlier ones fared. */
export class BookmarkSupport {
  readonly #works = new LRUCache<string, boolean>({ max: 1000 });
  #trials = 0;

  worthTrying(server: Server, info: RequestInfo): boolean {
    return this.#works.get(keyOf(server, info)) ?? this.#trials < MAX_TRIALS;
  }

  /** `outcome` is undefined if the watch was refused for some other reason. */
  async learn(server: Server, info: RequestInfo, outcome: Promise<boolean | undefined>): Promise<void> {
    this.#trials++;
    const worked = await outcome;
    this.#trials--;
    if (worked !== undefined) this.#works.set(keyOf(server, info), worked, { ttl: worked ? 0 : REMEMBER_FAILURE_MS });
  }
}

/** An aggregated API has an etcd of its own. */
function keyOf({ id }: Server, { group }: RequestInfo): string {
  return `${id} ${group}`;
}
