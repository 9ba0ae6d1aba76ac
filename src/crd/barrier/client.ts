import type { Server } from '../../routing/view.ts';
import { sleep } from '../../runtime/wait.ts';
import type { Logger } from '../../runtime/log.ts';
import type { GateMetrics } from '../metrics.ts';
import { poll } from '../../runtime/poll.ts';
import type { GateCluster } from '../ports.ts';
import { PROTOCOL_PATH, type Answer, type Operation, type Question, type Responder } from './protocol.ts';

/** All that a server which seems to be gone can add to a CRD change. */
const ABSENT_TIMEOUT_MS = 500;
/** For an answer given at the deadline to arrive. */
const TRAVEL_MS = 1000;
const SYNC_TIMEOUT_MS = 2000;

const PROBLEMS = new Map<string, string>([
  ['unheld', 'was taking writes when the storage version changed'],
  ['disabled', 'has its write gate off'],
  ['forbidden', 'has a sidecar that may not read CRDs'],
]);

export interface BarrierClientOptions {
  readonly cluster: GateCluster;
  readonly log: Logger;
  readonly metrics: GateMetrics;
  readonly signal: AbortSignal;
  readonly responder: Responder;
}

/** Puts a question to every sidecar, this one too. Nothing here throws: the change goes through whatever they say. */
export class BarrierClient {
  readonly #options: BarrierClientOptions;

  constructor(options: BarrierClientOptions) {
    this.#options = options;
  }

  /** Resolves to a phrase for each running apiserver that isn't accounted for in time. */
  async ask(operation: 'hold' | 'settle', question: Question, timeoutMs: number): Promise<string[]> {
    const { cluster, signal } = this.#options;
    const deadline = performance.now() + timeoutMs;
    // On a new cluster uvip has no permissions yet, and the changes that grant them must not hang.
    const synced = poll(async () => cluster.view().synced, SYNC_TIMEOUT_MS, signal);
    if (!(await synced.catch(() => false))) return ['uvip has not read the list of apiservers yet'];
    const problems = await Promise.all(
      cluster.view().servers.map(async (server) => {
        const problem = await this.#account(server, operation, question, deadline);
        return problem === undefined ? [] : [`${server.hostname || server.id} ${problem}`];
      }),
    );
    return problems.flat();
  }

  /** Waits for nobody. A message that is lost is made up for by the next renewal, or by the hold's expiry. */
  tell(operation: 'hold' | 'release', question: Question): void {
    for (const server of this.#options.cluster.view().servers) {
      void this.#call(server, operation, { ...question, waitMs: 0 }, 2 * TRAVEL_MS);
    }
  }

  async #account(
    { id }: Server,
    operation: 'hold' | 'settle',
    question: Question,
    deadline: number,
  ): Promise<string | undefined> {
    const { cluster, metrics, signal } = this.#options;
    let answered = false;
    do {
      const server = cluster.view().servers.find((candidate) => candidate.id === id);
      if (server === undefined) return undefined;
      // No amount of waiting would help, and a chart with many CRDs would wait for each.
      if (!server.local && !cluster.sidecarClient(id)) return server.running ? 'has no sidecar' : undefined;

      // One that seems to be gone is asked all the same, since it may have just come back.
      const present: boolean = server.local || server.running || answered;
      const waitMs = present ? Math.max(0, Math.round(deadline - performance.now())) : 0;
      const timeoutMs = present ? waitMs + TRAVEL_MS : ABSENT_TIMEOUT_MS;
      const state = await this.#call(server, operation, { ...question, waitMs }, timeoutMs);
      if (state === 'done' || (!present && state !== 'waiting')) return undefined;
      if (state !== undefined && PROBLEMS.has(state)) return PROBLEMS.get(state);
      answered = state !== undefined;
      if (present) await sleep(50, signal);
    } while (performance.now() < deadline && !signal.aborted);

    metrics.barrierTimeouts.inc({ phase: operation });
    if (!answered) return 'has a sidecar that does not answer';
    return operation === 'hold' ? 'still had writes in flight' : 'has not finished with it';
  }

  /** Undefined if there is no answer. */
  async #call(server: Server, operation: Operation, question: Question, timeoutMs: number) {
    const { cluster, log, signal, responder } = this.#options;
    const request = {
      method: 'POST',
      path: `${PROTOCOL_PATH}/${operation}`,
      body: question,
      timeoutMs,
      signal,
    } as const;
    try {
      const answer = server.local
        ? responder.answer(operation, question)
        : cluster.sidecarClient(server.id)?.json<Answer>(request);
      return (await answer)?.state;
    } catch (error) {
      log.debug({ crd: question.crd, peer: server.hostname, err: error }, 'a sidecar did not answer');
      return undefined;
    }
  }
}
