/** Has one object stored again as it is. The apiserver encodes it anew, and writes only if the bytes differ. */
import * as v from 'valibot';
import type { HeaderList } from '../../http/headers.ts';
import type { Reply } from '../../http/reply.ts';
import { explanationOf, parseReply, replyError, type KubeRequest } from '../../kube/client.ts';
import { parseJson } from '../../runtime/json.ts';
import { changedFields } from './changes.ts';
import { moveEntries } from './managed-fields.ts';
import { objectName, objectPath, type Resource, type StoredObject } from './resource.ts';
import type { Session } from './session.ts';

export type Subresource = '' | 'status';

/** How the objects of one resource are rewritten. */
export interface Plan {
  readonly resource: Resource;
  /** For every request. */
  readonly headers: HeaderList;
  readonly subresource: Subresource;
  /** The versions that have `/status`. */
  readonly statusIn: readonly string[];
  readonly dryRun: boolean;
  readonly allowChanges: boolean;
  /** Whether objects are read whole, as `mayChangeIn` needs. Otherwise only their metadata leaves the server. */
  readonly whole: boolean;
  /** The versions in which this object might read differently afterwards. A dry run in each then decides. */
  readonly mayChangeIn: (object: StoredObject, subresource: Subresource) => string[];
  /** The API versions whose `managedFields` entries are to move, and the storage version. */
  readonly managedFields?: { readonly from: readonly string[]; readonly to: string } | undefined;
}

export type Outcome =
  /** `current` needed no write, or got someone else's. `accepted` passed a dry run, which can't tell those apart. */
  | { readonly kind: 'rewritten' | 'current' | 'accepted'; readonly object: StoredObject }
  | { readonly kind: 'deleted' }
  | { readonly kind: 'left'; readonly cause: string; readonly serverFault: boolean };

const CLEANING_TRIES = 10;
const FIELDS_NAMED = 5;
const NotFound = v.object({ details: v.object({ name: v.string(), kind: v.string() }) });

export function acceptFor({ whole }: Plan, kind: 'PartialObjectMetadata' | 'PartialObjectMetadataList'): string {
  return whole ? 'application/json' : `application/json;as=${kind};g=meta.k8s.io;v=v1`;
}

/** `listed` must have been read after every apiserver had switched. Rejects if the whole run should stop. */
export async function rewrite(session: Session, plan: Plan, listed: StoredObject): Promise<Outcome> {
  let object = listed;
  for (let tries = 1; ; tries++) {
    const outcome = await attempt(session, plan, object);
    if (outcome.kind !== 'left') return outcome;

    // A status proves nothing here: a missing namespace gives 404 too, and a webhook may answer 404 or 409.
    const reply = await session.send(read(plan, plan.resource, object));
    if (isGone(reply, plan.resource, object)) return { kind: 'deleted' };
    if (reply.status !== 200) return outcome;
    const latest = JSON.parse(reply.body.toString()) as StoredObject;
    if (latest.metadata.resourceVersion === object.metadata.resourceVersion) return outcome;
    // Whoever wrote it since the list has stored it in the new version.
    if (cleanedFields(plan, latest) === undefined) return { kind: 'current', object: latest };
    if (tries === CLEANING_TRIES) return left('it changes too often for its managedFields to be cleaned');
    object = latest;
  }
}

async function attempt(session: Session, plan: Plan, object: StoredObject): Promise<Outcome> {
  const managedFields = cleanedFields(plan, object);
  // A write to a subresource can't set managedFields.
  const subresource = managedFields ? '' : plan.subresource;
  function patch(resource: Resource, dryRun: boolean): KubeRequest {
    const part = subresource && plan.statusIn.includes(resource.version) ? `/${subresource}` : '';
    return {
      ...read(plan, resource, object),
      method: 'PATCH',
      path: `${objectPath(resource, object)}${part}?fieldManager=uvip${dryRun ? '&dryRun=All' : ''}`,
      contentType: 'application/merge-patch+json',
      body: { metadata: { resourceVersion: object.metadata.resourceVersion, managedFields } },
    };
  }

  for (const version of plan.mayChangeIn(object, subresource)) {
    const resource = { ...plan.resource, version };
    const before = version === plan.resource.version ? object : await call(session, read(plan, resource, object));
    if (isOutcome(before)) return before;
    const after = await call(session, patch(resource, true));
    if (isOutcome(after)) return after;
    const fields = describeChange(before, after);
    if (fields) return left(`a rewrite would change ${fields}, as read in ${version}; --allow-changes accepts that`);
  }

  const written = await call(session, patch(plan.resource, plan.dryRun));
  if (isOutcome(written)) return written;
  const fields = plan.allowChanges ? '' : describeChange(object, written);
  if (fields && plan.dryRun) return left(`a rewrite would change ${fields}; --allow-changes accepts that`);
  // Nothing foretold this, as when a webhook is installed in mid-run, so the next object may fare no better.
  if (fields) throw new Error(`rewriting ${objectName(object)} changed its ${fields}; --allow-changes accepts that`);
  if (plan.dryRun) return { kind: 'accepted', object: written };
  const stored = written.metadata.resourceVersion !== object.metadata.resourceVersion;
  return { kind: stored ? 'rewritten' : 'current', object: written };
}

function read(plan: Plan, resource: Resource, object: StoredObject): KubeRequest {
  const accept = acceptFor(plan, 'PartialObjectMetadata');
  return { path: objectPath(resource, object), headers: plan.headers, accept };
}

async function call(session: Session, request: KubeRequest): Promise<StoredObject | Outcome> {
  const reply = await session.send(request);
  if (reply.status < 300) return parseReply<StoredObject>(request, reply);
  if (reply.status === 401) throw replyError(request, reply);
  return left(`${reply.status} ${explanationOf(reply.body)}`, reply.status >= 500);
}

function isOutcome(answer: StoredObject | Outcome): answer is Outcome {
  return !('metadata' in answer);
}

function left(cause: string, serverFault = false): Outcome {
  return { kind: 'left', cause, serverFault };
}

/** A version that is no longer served gives 404 as well, but names no object. */
function isGone({ status, body }: Reply, { plural }: Resource, { metadata }: StoredObject): boolean {
  const answer = status === 404 ? parseJson(body.toString()) : undefined;
  return v.is(NotFound, answer) && answer.details.kind === plural && answer.details.name === metadata.name;
}

function cleanedFields({ managedFields }: Plan, { metadata }: StoredObject) {
  return managedFields && moveEntries(metadata.managedFields ?? [], managedFields.from, managedFields.to);
}

/** Empty if nothing differs. */
function describeChange(before: StoredObject, after: StoredObject): string {
  const fields = changedFields(before, after);
  return [...fields.slice(0, FIELDS_NAMED), ...(fields.length > FIELDS_NAMED ? ['and more'] : [])].join(', ');
}
