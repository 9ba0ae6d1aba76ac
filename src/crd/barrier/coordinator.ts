import { randomUUID } from 'node:crypto';
import type { V1CustomResourceDefinition } from '@kubernetes/client-node';
import { withHeader, withoutHeaders } from '../../http/headers.ts';
import type { Reply } from '../../http/reply.ts';
import { queryValues } from '../../kube/request-info.ts';
import { warningValue } from '../../kube/status.ts';
import type { Logger } from '../../runtime/log.ts';
import { hasReached, isGatedName, projectCrd, type Crd } from '../crd.ts';
import { nameInReply } from './created-name.ts';
import { LINGER_MS, mayStillLand, type GateTable } from '../gate/table.ts';
import type { CrdRequest } from '../ports.ts';
import type { HoldList } from './protocol.ts';
import type { BarrierClient } from './client.ts';

const RENEW_MS = 1000;
/** The apiserver gives a write 34 s. One that takes longer is stuck, and must not keep every gate closed. */
const LONGEST_WRITE_MS = 40_000;
const WATCH_LAG_MS = 1000;

export interface BarrierOptions {
  readonly gates: GateTable;
  readonly barrierClient: BarrierClient;
  readonly log: Logger;
  readonly timeoutMs: number;
  readonly signal: AbortSignal;
}

/** A change that has been sent, with what is already known to have gone wrong around it. */
interface Sent {
  readonly reply: Reply;
  readonly problems?: readonly string[];
  readonly waitedMs?: number;
}

/** Makes a CRD change through this sidecar take effect on all apiservers at once, as far as clients can tell. */
export class Barrier {
  readonly #options: BarrierOptions;
  readonly #holds = new Set<HoldList['holds'][number]>();

  constructor(options: BarrierOptions) {
    this.#options = options;
  }

  holds(): HoldList {
    return { holds: [...this.#holds] };
  }

  async change(change: CrdRequest): Promise<Reply> {
    const { verb, name } = change.info;
    if (!changesSpec(change)) return change.send();
    if (verb === 'create') return this.#create(change);
    if (!isGatedName(name)) return change.send();

    const sinceGeneration = this.#options.gates.get(name)?.crd?.generation;
    const sent = await this.#update(name, change);
    // A 201 is a server-side apply that created the CRD. Any generation that we knew was a deleted CRD's.
    return this.#settle(name, sent, sent.reply.status === 201 ? undefined : sinceGeneration);
  }

  async #create(change: CrdRequest): Promise<Reply> {
    const reply = await change.send();
    if (reply.status >= 300) return reply;
    const name = nameInReply(reply) ?? (await this.#nameFromDryRun(change));
    if (name === undefined) return this.#conclude('', reply, ['uvip could not tell which CRD was created']);
    return isGatedName(name) ? this.#settle(name, { reply }, undefined) : reply;
  }

  /** For a create whose reply uvip can't read. Repeated as a dry run, it gets a 409 in JSON that names the CRD. */
  async #nameFromDryRun(change: CrdRequest): Promise<string | undefined> {
    try {
      return nameInReply(await dryRun(change));
    } catch (error) {
      // The CRD has been created, so the caller must get its reply all the same.
      this.#options.log.debug({ err: error }, 'cannot find out which CRD was created');
      return undefined;
    }
  }

  async #update(name: string, change: CrdRequest): Promise<Sent> {
    const { gates, timeoutMs, signal } = this.#options;
    const deadline = performance.now() + timeoutMs;
    for (;;) {
      const started = performance.now();
      const preview = await dryRun(change);
      // The dry run was throttled. The real request might not be, and would land with no hold, so the caller retries.
      if (preview.status === 429) return { reply: preview };
      // The change will be refused, or will create the CRD. So a caller who may not make it never closes a gate.
      if (preview.status !== 200) return { reply: await change.send() };
      const result = projectCrd(JSON.parse(preview.body.toString()) as V1CustomResourceDefinition);
      if (await this.#mayChangeStorage(result)) return this.#sendHeld(name, change);
      if (!gates.wasHeldSince(name, started)) return this.#sendUnheld(name, change);

      // Another change is switching the storage version, and on top of it this one may switch it back.
      const free = await gates.until(name, (gate) => !gate.held, deadline - performance.now(), signal);
      if (!free || performance.now() >= deadline) return this.#sendHeld(name, change);
    }
  }

  /**
   * Compares a dry run's result with the CRD that it replaces, which is at most one generation older. If the informer
   * hasn't reached that generation in time, its storage version may be stale, so the answer is yes.
   */
  async #mayChangeStorage(result: Crd): Promise<boolean> {
    const { gates, signal } = this.#options;
    const base = { uid: result.uid, generation: result.generation - 1 };
    const comparable = await gates.until(result.name, ({ crd }) => hasReached(crd, base), WATCH_LAG_MS, signal);
    return !comparable || gates.get(result.name)?.crd?.storage !== result.storage;
  }

  /** Counted as a write in flight. Otherwise a switch could land first, and this change would undo it with no hold. */
  async #sendUnheld(name: string, change: CrdRequest): Promise<Sent> {
    const admission = this.#options.gates.track(name);
    try {
      const reply = await change.send();
      admission.release(reply);
      return { reply };
    } catch (error) {
      admission.release('unknown');
      throw error;
    }
  }

  async #sendHeld(name: string, change: CrdRequest): Promise<Sent> {
    const { barrierClient, timeoutMs } = this.#options;
    const hold = { crd: name, id: randomUUID() };
    const started = performance.now();
    const renewal = setInterval(() => {
      if (performance.now() - started > timeoutMs + LONGEST_WRITE_MS) release();
      else barrierClient.tell('hold', hold);
    }, RENEW_MS).unref();
    const release = () => {
      clearInterval(renewal);
      if (this.#holds.delete(hold)) barrierClient.tell('release', hold);
    };
    this.#holds.add(hold);

    let uncertain = true;
    try {
      const problems = await barrierClient.ask('hold', hold, timeoutMs);
      const waitedMs = performance.now() - started;
      const reply = await change.send();
      uncertain = mayStillLand(reply);
      return { reply, problems, waitedMs };
    } finally {
      if (uncertain) setTimeout(release, LINGER_MS).unref();
      else release();
    }
  }

  async #settle(name: string, sent: Sent, sinceGeneration: number | undefined): Promise<Reply> {
    const { barrierClient, timeoutMs } = this.#options;
    const { reply, problems = [], waitedMs = 0 } = sent;
    if (reply.status >= 300) return reply;
    // Both phases share the time, but one slow sidecar must not leave the others with none.
    const remainingMs = Math.max(timeoutMs - waitedMs, timeoutMs / 4);
    const late = await barrierClient.ask('settle', { crd: name, sinceGeneration }, remainingMs);
    return this.#conclude(name, reply, [...new Set([...problems, ...late])]);
  }

  #conclude(name: string, reply: Reply, problems: readonly string[]): Reply {
    const { gates, log } = this.#options;
    gates.metrics.barriers.inc({ result: problems.length === 0 ? 'complete' : 'incomplete' });
    if (problems.length === 0) return reply;
    log.warn({ crd: name, problems }, 'a CRD change was not confirmed by every apiserver');
    return unconfirmed(reply, problems);
  }
}

export function changesSpec({ info }: CrdRequest): boolean {
  return info.subresource === '' && queryValues(info.query, 'dryRun').length === 0;
}

/** Adds the warning that withdraws the barrier's promises. */
export function unconfirmed(reply: Reply, problems: readonly string[]): Reply {
  const text = `uvip: the CRD change was applied, but not every apiserver has confirmed it: ${problems.join('; ')}`;
  return { ...reply, headers: [...reply.headers, 'warning', warningValue(text)] };
}

/** The caller's own request, under the caller's identity, with an answer that uvip can read. */
function dryRun({ target, headers, send }: CrdRequest): Promise<Reply> {
  return send({
    target: `${target}${target.includes('?') ? '&' : '?'}dryRun=All`,
    headers: withHeader(withoutHeaders(headers, 'accept-encoding'), 'accept', 'application/json'),
    harmless: true,
  });
}
