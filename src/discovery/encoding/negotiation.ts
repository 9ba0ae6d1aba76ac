import { firstHeader, headerValues, withHeader, withoutHeaders, type HeaderList } from '../../http/headers.ts';
import type { Reply } from '../../http/reply.ts';
import { acceptedFormats, listItems, mediaType, type Form, type Format } from './accept.ts';
import { queryValue, type DiscoveryDocument } from '../paths.ts';
import type { EncodedDocument } from './encoded-document.ts';

/** How a client wants a merged document. */
export interface Negotiation {
  /** Best first. Empty if it accepts nothing that uvip can write. */
  readonly formats: readonly Format[];
  /** The same forms, all in JSON. The apiserver picks the form, and uvip writes the client's encoding. */
  readonly upstreamAccept: string;
  readonly pretty: boolean;
  readonly gzip: boolean;
  readonly etags: readonly string[];
}

// These refer to the merged bytes, so the apiserver must not apply them to its own.
const CONDITIONS = ['if-none-match', 'if-match', 'if-modified-since', 'if-unmodified-since', 'if-range', 'range'];
// These describe the apiserver's bytes.
const REPRESENTATION = [
  'content-type',
  'content-length',
  'content-encoding',
  'transfer-encoding',
  'etag',
  'last-modified',
  'accept-ranges',
  'vary',
];

export function negotiate(document: DiscoveryDocument, headers: HeaderList): Negotiation {
  // The OpenAPI index is compact JSON whatever the client says.
  const negotiable = document.kind !== 'openapi-index';
  const hasAggregatedForm = document.kind === 'core-root' || document.kind === 'groups-root';
  const formats = acceptedFormats(negotiable ? firstHeader(headers, 'accept') : undefined).filter(
    ({ form }) => hasAggregatedForm || form === 'legacy',
  );
  return {
    formats,
    upstreamAccept: [...new Set(formats.map(({ form }) => mediaType(form, 'json')))].join(),
    pretty: negotiable && wantsPretty(document, headers),
    gzip: listedIn(headers, 'accept-encoding').includes('gzip'),
    etags: listedIn(headers, 'if-none-match').map((etag) => etag.replace(/^W\//, '')),
  };
}

/** `etag` is the apiserver's own, for the answer that uvip has already merged. */
export function upstreamHeaders(headers: HeaderList, negotiation: Negotiation, etag: string | undefined): HeaderList {
  const plain = withoutHeaders(headers, 'accept-encoding', ...CONDITIONS);
  // With nothing to translate, the apiserver gets to refuse the client's own Accept.
  if (negotiation.formats.length === 0) return plain;
  const translated = withHeader(plain, 'accept', negotiation.upstreamAccept);
  return etag === undefined ? translated : [...translated, 'if-none-match', etag];
}

/** The merged document under the headers of this request's own upstream reply, its Audit-Id among them. */
export async function respond(
  upstream: Reply,
  encoded: EncodedDocument,
  form: Form,
  negotiation: Negotiation,
): Promise<Reply> {
  const format = negotiation.formats.find((candidate) => candidate.form === form);
  if (!format) return notAcceptable(upstream);

  const headers = withoutHeaders(upstream.headers, ...REPRESENTATION);
  headers.push('etag', encoded.etag, 'vary', 'Accept');
  if (negotiation.etags.includes(encoded.etag) || negotiation.etags.includes('*')) {
    return { status: 304, headers, body: Buffer.alloc(0) };
  }
  const { body, gzipped } = await encoded.encode(
    format.encoding,
    negotiation.pretty || format.pretty,
    negotiation.gzip,
  );
  headers.push('content-type', mediaType(form, format.encoding));
  if (gzipped) headers.push('content-encoding', 'gzip', 'vary', 'Accept-Encoding');
  return { status: 200, headers, body };
}

export function notAcceptable(upstream: Reply): Reply {
  const message = 'merged discovery comes as application/json, application/yaml or application/vnd.kubernetes.protobuf';
  return failure(upstream, 406, 'NotAcceptable', message);
}

export function notFound(upstream: Reply): Reply {
  if (upstream.status === 404) return upstream;
  return failure(upstream, 404, 'NotFound', 'no apiserver serves this API group');
}

/** Unlike a Refusal, this follows an upstream call, and keeps its headers. */
function failure(upstream: Reply, code: number, reason: string, message: string): Reply {
  const status = { kind: 'Status', apiVersion: 'v1', metadata: {}, status: 'Failure', reason, code };
  return {
    status: code,
    headers: [...withoutHeaders(upstream.headers, ...REPRESENTATION), 'content-type', 'application/json'],
    body: Buffer.from(`${JSON.stringify({ ...status, message: `uvip: ${message}` })}\n`),
  };
}

/** The apiserver indents JSON on request, and for tools that people read the output of. */
function wantsPretty(document: DiscoveryDocument, headers: HeaderList): boolean {
  const asked = queryValue(document, 'pretty');
  if (asked !== '') return /^(?:1|t|T|true|True|TRUE)$/.test(asked);
  return /^(?:curl|Wget|Mozilla\/5\.0)/.test(firstHeader(headers, 'user-agent') ?? '');
}

function listedIn(headers: HeaderList, name: string): string[] {
  return listItems(headerValues(headers, name).join());
}
