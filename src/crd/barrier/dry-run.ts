/** The caller's own request as a dry run, under the caller's identity. */
import * as v from 'valibot';
import { firstHeader, withHeader, withoutHeaders } from '../../http/headers.ts';
import type { Reply } from '../../http/reply.ts';
import { queryValues } from '../../kube/request-info.ts';
import { parseJson } from '../../runtime/json.ts';
import type { CrdRequest } from '../ports.ts';

const NO_BODY = Buffer.alloc(0);
/** DeleteOptions are a few fields. Larger ones aren't parsed for a caller who isn't authenticated yet. */
const MAX_OPTIONS_BYTES = 4096;
const DryRunOptions = v.object({ dryRun: v.pipe(v.array(v.string()), v.nonEmpty()) });

/** A deletion with a body takes its options from there alone. One that uvip can't read counts as real. */
export function isDryRun({ info, body }: CrdRequest): boolean {
  if (info.verb !== 'delete' || body.length === 0) return queryValues(info.query, 'dryRun').length > 0;
  return body.length <= MAX_OPTIONS_BYTES && v.is(DryRunOptions, parseJson(body.toString()));
}

/** A server-side apply, which is the one patch that can create its object. */
export function isApply({ info, headers }: Pick<CrdRequest, 'info' | 'headers'>): boolean {
  const type = firstHeader(headers, 'content-type') ?? '';
  return info.verb === 'patch' && info.subresource === '' && type.startsWith('application/apply-patch+');
}

/** With an answer that uvip can read. */
export function dryRun({ info, target, headers, send }: CrdRequest): Promise<Reply> {
  return send({
    target: asDryRun(target),
    headers: withHeader(withoutHeaders(headers, 'accept-encoding'), 'accept', 'application/json'),
    // With its body, a deletion would ignore the query, and be carried out.
    ...(info.verb === 'delete' && { body: NO_BODY }),
    harmless: true,
  });
}

/** The apiserver's refusal, if it won't let this caller make such a request at all. It decides before it reads a body. */
export async function refusalOfCaller({ target, send }: Omit<CrdRequest, 'body'>): Promise<Reply | undefined> {
  const reply = await send({ target: asDryRun(target), body: NO_BODY, harmless: true });
  return [401, 403, 429].includes(reply.status) ? reply : undefined;
}

function asDryRun(target: string): string {
  return `${target}${target.includes('?') ? '&' : '?'}dryRun=All`;
}
