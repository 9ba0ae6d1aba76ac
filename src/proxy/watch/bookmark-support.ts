import { LRUCache } from 'lru-cache';
import type { RequestInfo } from '../../kube/request-info.ts';
import type { Server } from '../../routing/view.ts';

/** A first error can have other causes, and etcd can be upgraded. */
const REMEMBER_MS = 60_000;
/** The watch that finds out may be queued in the apiserver, and must not hold up the others for long. */
const WAIT_MS = 1000;

/**
 * Whether a server fails a watch that has both initial events and bookmarks. One watch finds out for all, or a burst
 * of thousands would each be opened twice.
 */
export class BookmarkSupport {
  readonly #fails = new LRUCache<string, Promise<boolean>>({ max: 100, ttl: REMEMBER_MS });

  /** Undefined if nobody has tried lately. */
  fails(server: Server, info: RequestInfo): Promise<boolean> | undefined {
    return this.#fails.get(keyOf(server, info));
  }

  learn(server: Server, info: RequestInfo, failed: Promise<boolean>): void {
    const patience = new Promise<boolean>((resolve) => setTimeout(resolve, WAIT_MS, false).unref());
    this.#fails.set(keyOf(server, info), Promise.race([failed, patience]));
    void failed.then(() => this.#fails.set(keyOf(server, info), failed));
  }
}

/** An aggregated API has an etcd of its own. */
function keyOf({ id }: Server, { group }: RequestInfo): string {
  return `${id} ${group}`;
}
