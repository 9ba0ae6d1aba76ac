import * as v from 'valibot';
import { parseReply, ResponseTooLarge, type KubeRequest } from '../../kube/client.ts';
import { parseJson } from '../../runtime/json.ts';
import type { Session } from './session.ts';

export interface Page<Item> {
  readonly items: readonly Item[];
  /** How many come after these. The server doesn't always say. */
  readonly remaining: number | undefined;
}

interface List<Item> {
  readonly metadata: { readonly continue?: string; readonly remainingItemCount?: number };
  readonly items: Item[] | null;
}

/** An object can have 1.5 MB, and a page is in memory whole. So the first is short, and the rest follow its weight. */
const FIRST_PAGE = 20;
const LONGEST_PAGE = 500;
const PAGE_BYTES = 2 * 2 ** 20;

const Expired = v.object({ metadata: v.object({ continue: v.pipe(v.string(), v.nonEmpty()) }) });

/** Gives every object that exists from the first page to the last, once. `path` has no query. */
export async function* listPages<Item>(session: Session, request: KubeRequest): AsyncGenerator<Page<Item>> {
  let limit = FIRST_PAGE;
  let token = '';
  for (;;) {
    const path = `${request.path}?limit=${limit}${token && `&continue=${encodeURIComponent(token)}`}`;
    const reply = await session.send({ ...request, path }).catch((error: unknown) => {
      // Large objects after small ones.
      if (!(error instanceof ResponseTooLarge) || limit <= FIRST_PAGE) throw error;
    });
    if (reply === undefined) {
      limit = FIRST_PAGE;
      continue;
    }
    // Once etcd has compacted the list's revision, the 410 has a token that goes on from the same key at a newer one.
    const status = reply.status === 410 ? parseJson(reply.body.toString()) : undefined;
    if (v.is(Expired, status) && status.metadata.continue !== token) {
      token = status.metadata.continue;
      continue;
    }

    const { metadata, items } = parseReply<List<Item>>(request, reply);
    token = metadata.continue ?? '';
    limit = Math.min(Math.ceil((PAGE_BYTES * (items?.length || limit)) / reply.body.length), LONGEST_PAGE);
    yield { items: items ?? [], remaining: token === '' ? 0 : metadata.remainingItemCount };
    if (token === '') return;
  }
}
