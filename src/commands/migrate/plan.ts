/** Decides, before any object is touched, how those of a resource can be rewritten without changing them. */
import { matchesUpdate, readMutatingRules } from './admission.ts';
import { mayPatch, resourceName, type StoredObject } from './resource.ts';
import type { Plan, Subresource } from './rewrite.ts';
import type { Session } from './session.ts';

export interface RewriteOptions {
  readonly dryRun: boolean;
  readonly allowChanges: boolean;
  /** Versions of CRDs, such as `v1beta1`. */
  readonly cleanVersions: readonly string[];
}

export interface Subject extends Pick<Plan, 'resource' | 'headers' | 'statusIn' | 'managedFields'> {
  /** The versions in which a CRD's schemas may make an object read differently. Undefined if they never can. */
  readonly schemaChangesIn?: ((object: StoredObject) => string[]) | undefined;
}

export async function makePlan(session: Session, subject: Subject, options: RewriteOptions): Promise<Plan> {
  const { resource, headers, statusIn, managedFields } = subject;
  const hasStatus = statusIn.includes(resource.version);
  const { dryRun, allowChanges } = options;
  // A write to the status can't change the spec or the generation, and passes fewer webhooks.
  const subresource = hasStatus && (await mayPatch(session, resource, { subresource: 'status' })) ? 'status' : '';
  const patchesObject = subresource === '' || managedFields !== undefined;
  if (patchesObject && !(await mayPatch(session, resource))) {
    throw new Error(`you may not patch ${resourceName(resource)} in every namespace`);
  }

  const rules = allowChanges ? [] : await readMutatingRules(session);
  const used: Subresource[] = patchesObject ? [subresource, ''] : [subresource];
  const mutated = used.filter((part) => rules.some((rule) => matchesUpdate(rule, resource, part)));
  const schemaChangesIn = allowChanges ? undefined : subject.schemaChangesIn;
  return {
    resource,
    headers,
    subresource,
    statusIn,
    dryRun,
    allowChanges,
    managedFields,
    whole: mutated.length > 0 || schemaChangesIn !== undefined,
    mayChangeIn: (object, part) => [
      ...new Set([...(mutated.includes(part) ? [resource.version] : []), ...(schemaChangesIn?.(object) ?? [])]),
    ],
  };
}
