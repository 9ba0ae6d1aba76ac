/** One pass over every object of a resource, and the rule for making another. */
import { listPages } from './pages.ts';
import type { RewriteOptions } from './plan.ts';
import type { Progress } from './progress.ts';
import type { Result } from './result.ts';
import { listPath, type StoredObject } from './resource.ts';
import { acceptFor, rewrite, type Plan } from './rewrite.ts';
import type { Session } from './session.ts';
import { Tally } from './tally.ts';

/** The migration of one resource. */
export interface Migration {
  readonly session: Session;
  readonly options: RewriteOptions;
  readonly progress: Progress;
  /** Filled in on the way, so that a failure can say how far it got. */
  readonly result: Result;
}

/** Something has happened that may have put an object back in an old version. */
export class Disturbed extends Error {}

const MOST_PASSES = 3;
const WRITES_AT_ONCE = 16;
/** A dead webhook fails every object, and each only after its time-out. */
const FAULTS_BEFORE_STOP = 32;

/** Runs `attempt` again each time that it is disturbed. */
export async function untilUndisturbed({ progress, result }: Migration, attempt: () => Promise<void>): Promise<void> {
  for (let pass = 1; ; pass++) {
    try {
      return await attempt();
    } catch (error) {
      if (!(error instanceof Disturbed)) throw error;
      if (pass === MOST_PASSES)
        throw new Error(`no pass of ${pass} was undisturbed: ${error.message}`, { cause: error });
      result.tally = undefined;
      progress.say(`starting again, because ${error.message}`);
    }
  }
}

/** Rejects unless every object is done. `check` runs between pages, so that a disturbed pass ends early. */
export async function rewriteAll(migration: Migration, plan: Plan, check: () => Promise<void>): Promise<void> {
  const { session, progress, result } = migration;
  const tally = (result.tally = new Tally());
  const failures: unknown[] = [];

  async function* objects(): AsyncGenerator<StoredObject> {
    const accept = acceptFor(plan, 'PartialObjectMetadataList');
    const request = { path: listPath(plan.resource), headers: plan.headers, accept };
    let listed = 0;
    for await (const { items, remaining } of listPages<StoredObject>(session, request)) {
      listed += items.length;
      tally.total = remaining === undefined ? undefined : listed + remaining;
      yield* items;
      if (remaining !== 0) await check();
    }
  }

  // A worker that leaves its loop closes the generator, so the others stop after their present object.
  async function work(queue: AsyncIterable<StoredObject>): Promise<void> {
    for await (const object of queue) {
      tally.add(object, await rewrite(session, plan, object));
      session.progressed();
      progress.count(tally);
      if (tally.faultsInARow >= FAULTS_BEFORE_STOP) throw new Error('the server fails on one object after another');
    }
  }

  const queue = objects();
  const workers = Array.from({ length: WRITES_AT_ONCE }, () => work(queue));
  await Promise.all(workers.map((worker) => worker.catch((error: unknown) => void failures.push(error))));
  if (failures.length === 0 && tally.counts.left === 0) return;

  // A change, such as a version that is no longer served, is the better explanation of a failure.
  await check().catch((error: unknown) => {
    if (error instanceof Disturbed) throw error;
  });
  throw failures[0] ?? new Error('not every object could be rewritten');
}
