import { createHash } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import { firstHeader, type HeaderList } from '../http/headers.ts';
import type { Reply, SendAsCaller } from '../http/reply.ts';
import type { Server, View } from '../routing/view.ts';
import { formatOfContent, type Form } from './encoding/accept.ts';
import { CatalogUnion } from './merge/catalog-union.ts';
import type { DiscoveryDocument } from './paths.ts';
import { garbled, merge } from './merge/document.ts';
import { notAcceptable, notFound, negotiate, respond, upstreamHeaders } from './encoding/negotiation.ts';
import { EncodedDocument } from './encoding/encoded-document.ts';
import { isSkewed } from './skew.ts';

export interface DiscoveryRequest {
  readonly document: DiscoveryDocument;
  readonly view: View;
  /** The chosen server, which `send` reaches. */
  readonly server: Server;
  /** The client's. */
  readonly headers: HeaderList;
  readonly send: SendAsCaller;
}

/** What merges take from a view. */
interface Basis {
  readonly union: CatalogUnion;
  /** Equal for views that give the same merges. */
  readonly fingerprint: string;
}

/** A merge, and all that it was made from. */
interface Merged {
  readonly fingerprint: string;
  readonly upstreamBody: Buffer | undefined;
  readonly upstreamEtag: string | undefined;
  readonly form: Form;
  /** Undefined if nobody serves the document. */
  readonly encoded: EncodedDocument | undefined;
}

const CACHE_BYTES = 32 * 2 ** 20;
const ENTRY_OVERHEAD_BYTES = 4096;

/** Answers discovery with the chosen server's live document, completed from the other servers' catalogs. */
export class MergedDiscovery {
  /** How many times a document has been parsed and merged. */
  merges = 0;

  readonly #bases = new WeakMap<View, Basis>();
  readonly #cache: LRUCache<string, Merged>;

  constructor(cacheBytes = CACHE_BYTES) {
    this.#cache = new LRUCache({
      maxSize: cacheBytes,
      // Capped, or a document that is over the budget alone would not be kept, and it is the costliest to merge again.
      sizeCalculation: ({ upstreamBody, encoded }) =>
        Math.min(cacheBytes, ENTRY_OVERHEAD_BYTES + (upstreamBody?.length ?? 0) + (encoded?.bytes ?? 0)),
    });
  }

  /** False if any server's own answer is right as it is. */
  needsMerge(document: DiscoveryDocument, view: View): boolean {
    return isSkewed(document, view);
  }

  /** Always asks the server, so that it authorizes and audits the caller. The cache saves only the merging. */
  async answer(request: DiscoveryRequest): Promise<Reply> {
    const { document, view, server, headers, send } = request;
    const negotiation = negotiate(document, headers);
    // The apiserver's bytes differ with all of these.
    const key = [server.id, document.path, negotiation.upstreamAccept, negotiation.pretty].join(' ');
    const known = this.#cached(key, view);

    const upstream = await send({
      headers: upstreamHeaders(headers, negotiation, known?.upstreamEtag),
      harmless: true,
    });
    if (!isMergeable(upstream, document)) return upstream;
    if (upstream.status === 200 && negotiation.formats.length === 0) return notAcceptable(upstream);

    const merged = upstream.status === 304 ? known : this.#mergeIfChanged(key, request, upstream);
    if (!merged) throw garbled();
    this.#store(key, merged);
    if (!merged.encoded) return notFound(upstream);

    const bytesBefore = merged.encoded.bytes;
    const reply = await respond(upstream, merged.encoded, merged.form, negotiation);
    // A new encoding makes the entry larger. Meanwhile another request may have replaced it, or evicted it.
    const latest = this.#cache.peek(key);
    if (latest && merged.encoded.bytes > bytesBefore) this.#store(key, latest);
    return reply;
  }

  #store(key: string, merged: Merged): void {
    // Setting the value that is there already would not measure it again.
    this.#cache.delete(key);
    this.#cache.set(key, merged);
  }

  #mergeIfChanged(key: string, { document, view, server }: DiscoveryRequest, upstream: Reply): Merged {
    const body = upstream.status === 200 ? upstream.body : undefined;
    const upstreamEtag = firstHeader(upstream.headers, 'etag');
    // Looked up anew: after a change, the first of many concurrent requests merges for them all.
    const known = this.#cached(key, view);
    if (known && sameBytes(known.upstreamBody, body)) return { ...known, upstreamEtag };

    const { union, fingerprint } = this.#basis(view);
    // The OpenAPI index and a 404 are labelled as plain text.
    const form = (body && formatOfContent(firstHeader(upstream.headers, 'content-type') ?? '')?.form) ?? 'legacy';
    this.merges++;
    const content = merge({ document, view, union, server, form, body });
    return { fingerprint, upstreamBody: body, upstreamEtag, form, encoded: content && new EncodedDocument(content) };
  }

  #cached(key: string, view: View): Merged | undefined {
    const merged = this.#cache.peek(key);
    return merged?.fingerprint === this.#basis(view).fingerprint ? merged : undefined;
  }

  #basis(view: View): Basis {
    const basis = this.#bases.get(view) ?? createBasis(view);
    this.#bases.set(view, basis);
    return basis;
  }
}

function createBasis(view: View): Basis {
  const union = new CatalogUnion(view);
  const servers = view.servers.map(({ id, healthy, lastResort, catalog }) => [
    id,
    healthy,
    lastResort,
    catalog && [catalog.version, catalog.digest, [...catalog.openApi]],
  ]);
  const inputs = JSON.stringify([
    view.complete,
    servers,
    [...union.sharedGroupVersions],
    [...(view.registeredGroups ?? [])],
  ]);
  return { union, fingerprint: createHash('sha256').update(inputs).digest('hex') };
}

/** A 404 comes after authentication and authorization: the caller may see the group, and this server lacks it. */
function isMergeable({ status }: Reply, { kind }: DiscoveryDocument): boolean {
  return status === 200 || status === 304 || (status === 404 && (kind === 'group' || kind === 'resources'));
}

function sameBytes(a: Buffer | undefined, b: Buffer | undefined): boolean {
  return a && b ? a.equals(b) : a === b;
}
