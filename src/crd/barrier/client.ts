import { hasStatus } from '../../kube/client.ts';
import type { Server } from '../../routing/view.ts';
import { sleep } from '../../runtime/wait.ts';
import type { Logger } from '../../runtime/log.ts';
import type { ServerConfirmation } from '../confirmation.ts';
import type { Revision } from '../crd.ts';
import type { GateMetrics } from '../metrics.ts';
import { poll } from '../../runtime/poll.ts';
import type { GateCluster } from '../ports.ts';
import {
  PROTOCOL_PATH,
  type BarrierResponse,
  type Operation,
  type BarrierRequest,
  type Responder,
} from './protocol.ts';

/** The longest that a server which isn't running can delay a CRD change. */
const NOT_RUNNING_TIMEOUT_MS = 500;
/** Added to each timeout, so that an answer given at the deadline can still arrive. */
const TRAVEL_MS = 1000;
const SYNC_TIMEOUT_MS = 2000;

const PROBLEMS = new Map<string, string>([
  ['unheld', 'was taking writes when the storage version changed'],
  ['disabled', 'has its write gate off'],
  ['forbidden', 'has a sidecar that may not read CRDs'],
]);

export interface BarrierClientOptions {
  readonly cluster: Pick<GateCluster, 'view' | 'sidecarClient'>;
  readonly log: Logger;
  readonly metrics: Pick<GateMetrics, 'barrierTimeouts'>;
  readonly signal: AbortSignal;
  readonly responder: Pick<Responder, 'answer'>;
}

/** Sends a request to every sidecar, this one too. Nothing here throws: the change goes through whatever they say. */
export class BarrierClient {
  readonly #options: BarrierClientOptions;

  constructor(options: BarrierClientOptions) {
    this.#options = options;
  }

  /** Resolves to a phrase for each running apiserver whose sidecar hasn't confirmed in time. */
  async ask(operation: 'hold' | 'settle', request: BarrierRequest, timeoutMs: number): Promise<string[]> {
    const { cluster, signal } = this.#options;
    const deadline = performance.now() + timeoutMs;
    // On a new cluster uvip has no permissions yet, and the changes that grant them must not hang.
    const synced = poll(async () => cluster.view().synced, SYNC_TIMEOUT_MS, signal);
    // `poll` rejects only at shutdown, when the list is just as unread.
    if (!(await synced.catch(() => false))) return ['uvip has not read the list of apiservers yet'];
    const problems = await Promise.all(
      cluster.view().servers.map(async (server) => {
        const problem = await this.#waitFor(server, operation, request, deadline);
        return problem === undefined ? [] : [`${server.hostname || server.id} ${problem}`];
      }),
    );
    return problems.flat();
  }

  /** Unlike a barrier, this must also be sure of the writes in flight on a server that isn't healthy. */
  async confirm(crd: string, revision: Revision, waitMs: number): Promise<ServerConfirmation[]> {
    const { complete, servers } = this.#options.cluster.view();
    return Promise.all(
      servers.map(async (server): Promise<ServerConfirmation> => {
        const { id } = server;
        const hostname = server.hostname || id;
        const verdict = await this.#confirmation(server, { crd, revision, waitMs });
        if (complete || !server.local || verdict.state === 'behind') return { id, hostname, ...verdict };
        return { id, hostname, state: 'behind', reason: 'is not sure yet which apiservers are running' };
      }),
    );
  }

  async #confirmation(server: Server, request: BarrierRequest): Promise<Omit<ServerConfirmation, 'id' | 'hostname'>> {
    const { cluster } = this.#options;
    const behind = (reason: string) => ({ state: 'behind', reason }) as const;
    if (!server.local && !cluster.sidecarClient(server.id)) {
      return server.running ? behind('has no sidecar') : { state: 'down' };
    }
    const waitMs = server.local || server.running ? (request.waitMs ?? 0) : 0;
    const timeoutMs = server.running ? waitMs + TRAVEL_MS : NOT_RUNNING_TIMEOUT_MS;
    let answer = await this.#send(server, 'confirm', { ...request, waitMs }, timeoutMs);
    if (answer === 'unsupported') {
      // The first release says `done` for an unhealthy apiserver too, whatever is in flight there.
      const isHealthy = () => cluster.view().servers.some(({ id, healthy }) => id === server.id && healthy);
      if (isHealthy()) answer = await this.#send(server, 'settle', { crd: request.crd, waitMs }, timeoutMs);
      if (!isHealthy()) return server.running ? behind('is not healthy') : { state: 'down' };
    }
    if (typeof answer !== 'object') {
      return server.running ? behind('has a sidecar that does not answer') : { state: 'down' };
    }
    const { state, cause } = answer;
    if (state === 'down') return { state };
    if (state === 'done') return { state: 'confirmed', reason: cause && `has failed open: ${cause}` };
    return behind(PROBLEMS.get(state) ?? ['has not finished with it', cause].filter(Boolean).join(': '));
  }

  /** Waits for nobody. A message that is lost is made up for by the next renewal, or by the hold's expiry. */
  tell(operation: 'hold' | 'release', request: BarrierRequest): void {
    for (const server of this.#options.cluster.view().servers) {
      void this.#call(server, operation, { ...request, waitMs: 0 }, 2 * TRAVEL_MS);
    }
  }

  /** Asks one server's sidecar until it confirms. Resolves to what went wrong, if anything. */
  async #waitFor(
    { id }: Server,
    operation: 'hold' | 'settle',
    request: BarrierRequest,
    deadline: number,
  ): Promise<string | undefined> {
    const { cluster, metrics, signal } = this.#options;
    let answered = false;
    do {
      const server = cluster.view().servers.find((candidate) => candidate.id === id);
      if (server === undefined) return undefined;
      // No amount of waiting would help, and a chart with many CRDs would wait for each.
      if (!server.local && !cluster.sidecarClient(id)) return server.running ? 'has no sidecar' : undefined;

      // A server that isn't running is still asked once: it may have restarted since it was last probed.
      const running: boolean = server.local || server.running || answered;
      const waitMs = running ? Math.max(0, Math.round(deadline - performance.now())) : 0;
      const timeoutMs = running ? waitMs + TRAVEL_MS : NOT_RUNNING_TIMEOUT_MS;
      const state = await this.#call(server, operation, { ...request, waitMs }, timeoutMs);
      if (state === 'done' || (!running && state !== 'waiting')) return undefined;
      if (state !== undefined && PROBLEMS.has(state)) return PROBLEMS.get(state);
      answered = state !== undefined;
      if (running) await sleep(50, signal);
    } while (performance.now() < deadline && !signal.aborted);

    metrics.barrierTimeouts.inc({ phase: operation });
    if (!answered) return 'has a sidecar that does not answer';
    return operation === 'hold' ? 'still had writes in flight' : 'has not finished with it';
  }

  /** Undefined if there is no answer. */
  async #call(server: Server, operation: Operation, request: BarrierRequest, timeoutMs: number) {
    const answer = await this.#send(server, operation, request, timeoutMs);
    return typeof answer === 'object' ? answer.state : undefined;
  }

  async #send(server: Server, operation: Operation, request: BarrierRequest, timeoutMs: number) {
    const { cluster, log, signal, responder } = this.#options;
    const call = {
      method: 'POST',
      path: `${PROTOCOL_PATH}/${operation}`,
      body: request,
      timeoutMs,
      signal,
    } as const;
    try {
      const answer = server.local
        ? responder.answer(operation, request)
        : cluster.sidecarClient(server.id)?.json<BarrierResponse>(call);
      return await answer;
    } catch (error) {
      log.debug({ crd: request.crd, peer: server.hostname, err: error }, 'a sidecar did not answer');
      return hasStatus(error, 404) ? 'unsupported' : undefined;
    }
  }
}
