import type { MergedDiscovery } from '../discovery/handler.ts';
import { serversFor } from '../discovery/sources.ts';
import { firstHeader } from '../http/headers.ts';
import { INSTANCE_HEADER, REFUSAL_HEADER } from '../http/protocol.ts';
import type { Reply } from '../http/reply.ts';
import type { CurrentRules } from '../credentials/header-rules.ts';
import { Refusal } from '../kube/status.ts';
import { route, unavailable, type Route } from '../routing/route.ts';
import type { UpdateRouting } from '../routing/update-routing.ts';
import { isHealthyIn, isInService, type Server, type View } from '../routing/view.ts';
import type { Logger } from '../runtime/log.ts';
import { sleep } from '../runtime/wait.ts';
import type { RequestMetrics } from '../telemetry/request-metrics.ts';
import type { Channel } from '../threads/channel.ts';
import type { MainApi } from '../threads/contract.ts';
import type { RequestGate } from '../threads/gate.ts';
import { HandshakeTimeout } from '../upstream/link.ts';
import type { Backends } from './backends.ts';
import { throughGate } from './crd-writes.ts';
import type { Delivery } from './fields/inquiry.ts';
import { FieldKeeper } from './fields/keeper.ts';
import { forward, sendAsCaller, type Attempt } from './forward.ts';
import { confirmNotFound, isDoubtful } from './not-found.ts';
import { TransferFailure, type Streamed } from './relay.ts';
import { startStage, type ApiRequest } from './request.ts';
import { routeHeaders } from './route-headers.ts';
import type { WatchManager } from './watch/manager.ts';

export interface DispatcherOptions {
  readonly cluster: Backends;
  readonly rules: Pick<CurrentRules, 'current'>;
  readonly gate: RequestGate;
  readonly main: Pick<Channel<MainApi>, 'ask' | 'tell'>;
  readonly discovery: MergedDiscovery;
  readonly watches: Pick<WatchManager, 'open'>;
  readonly updateRouting: UpdateRouting;
  readonly metrics: RequestMetrics;
  readonly log: Logger;
}

/** A stopping apiserver isn't ready either, and answers what it has within this. */
const MOVE_AFTER_MS = 1000;
/** The next choice for a write may be an older server, which would drop fields. */
const TOO_BUSY = new Refusal(429, 'overloaded', 'the apiserver is too busy to take a new connection; try again');
/** etcd's errors while it elects a leader, or a member stops. The text is the same in every encoding of a Status. */
const ETCD_IN_TRANSITION =
  /etcdserver: (?:leader changed|no leader|request timed out|server stopped)|code = Unavailable/;
/** Before each further try of a read that has met one. An election takes a second or two. */
const ETCD_PAUSES_MS = [100, 500, 1500];

/** Finds a server that answers a request, trying another only where that can't apply a write twice. */
export class Dispatcher {
  readonly #options: DispatcherOptions;
  readonly #fields: FieldKeeper;

  constructor(options: DispatcherOptions) {
    this.#options = options;
    this.#fields = new FieldKeeper(options);
  }

  /** Rejects with a Refusal. It ends because each round strikes a server off, or uses up one of a few further chances. */
  async dispatch(request: ApiRequest): Promise<Reply | Streamed> {
    const { cluster, metrics } = this.#options;
    const failed: string[] = [];
    let secondChance = true;
    let etcdFailures = 0;
    // Only once, or servers that share a slow etcd would pass a long list to and fro.
    const shouldMove = () => secondChance && this.#waitsNeedlessly(request, failed);
    for (;;) {
      const syncing = cluster.sync();
      if (syncing) await syncing;
      const view = cluster.view();
      const delivery = this.#plan(request, view, failed, shouldMove);
      let answer: Reply | Streamed;
      try {
        answer = await (this.#fields.deliver(delivery) ?? delivery.send());
      } catch (error) {
        if (!(error instanceof TransferFailure)) throw error;
        const { attempt } = delivery;
        this.#checkRetry(attempt, error);
        // One broken connection is no reason to leave the server that suits the client.
        if (secondChance) secondChance = false;
        else if (!request.isRead && this.#isOnlyBusy(attempt, error)) throw TOO_BUSY;
        else failed.push(attempt.route.server.id);
        metrics.retried('connection');
        continue;
      }
      const { attempt } = delivery;
      const { server } = attempt.route;
      if (answer.status < 300 && request.info.isResource) {
        request.exchange.connection.cacheLag.answered(request.info, server.id, performance.now());
      }
      if ('relay' in answer) return answer;

      const pauseMs = metEtcdInTransition(request, answer) ? ETCD_PAUSES_MS[etcdFailures++] : undefined;
      if (pauseMs !== undefined) {
        metrics.retried('etcd');
        await sleep(pauseMs);
        continue;
      }
      const peerRefused = !server.local && answer.status === 503 && firstHeader(answer.headers, REFUSAL_HEADER);
      if (peerRefused) attempt.backend.probeNow();
      // A peer that can't use its apiserver has applied nothing, so a write that uvip still holds can go elsewhere too.
      const resendable = peerRefused === 'no-healthy-server' && isHeldWhole(request);
      if (resendable || (peerRefused && request.isRead)) {
        metrics.retried('peer-refused');
      } else if (isDoubtful(answer, attempt) && !(await confirmNotFound(attempt, cluster))) {
        metrics.retried('not-served');
      } else {
        const instance = request.pinned && attempt.backend.instance;
        const extra = routeHeaders(attempt, answer.status, answer.headers).concat(
          instance ? [INSTANCE_HEADER, instance] : [],
        );
        return extra.length === 0 ? answer : { ...answer, headers: [...answer.headers, ...extra] };
      }
      if (!resendable && !canRepeat(request)) throw unavailable('no-healthy-server');
      failed.push(server.id);
    }
  }

  #plan(request: ApiRequest, view: View, failed: readonly string[], shouldMove: () => boolean): Delivery {
    request.route = undefined;
    const first = this.#attempt(request, this.#route(request, view, failed), shouldMove);
    this.#keepToPeer(request, first.route.server, view);
    const delivery: Delivery = {
      attempt: first,
      view,
      failed,
      send: (body) => {
        const attempt = body ? { ...delivery.attempt, body } : delivery.attempt;
        const lagMs = cacheLagMs(attempt);
        return lagMs > 0 ? sleep(lagMs).then(() => this.#send(attempt, view)) : this.#send(attempt, view);
      },
      moveTo: (servers, reason) => {
        // Time has passed, and the servers' health is judged as it is now.
        const latest = this.#options.cluster.view();
        const others = latest.servers.map(({ id }) => id).filter((id) => !servers.some((server) => server.id === id));
        const chosen = this.#tryRoute(request, latest, [...failed, ...others]);
        // A read that has been moved for a field's sake stays, since any other server would leave that field out.
        if (chosen) delivery.attempt = this.#attempt(request, { ...chosen, reason, warning: undefined });
        return chosen !== undefined;
      },
    };
    return delivery;
  }

  #attempt(request: ApiRequest, chosen: Route, shouldMove?: () => boolean): Attempt {
    const { cluster, rules } = this.#options;
    const backend = cluster.backend(chosen.server);
    if (!backend) throw unavailable('no-healthy-server');
    request.route = chosen;
    return { request, route: chosen, backend, rules: rules.current, shouldMove };
  }

  /** A connection changes its peer only when that peer is out of service, and doesn't go back once it has returned. */
  #keepToPeer({ exchange: { connection }, pinned }: ApiRequest, server: Server, view: View): void {
    if (server.local || server.id === connection.favorite || pinned !== undefined) return;
    if (!view.servers.some((other) => other.id === connection.favorite && isInService(other))) {
      connection.favorite = server.id;
    }
  }

  /** Whether a read has waited for a while, and would go to another server now, a healthy one. */
  #waitsNeedlessly(request: ApiRequest, failed: readonly string[]): boolean {
    if (!canRepeat(request) || performance.now() - request.readyAt < MOVE_AFTER_MS) return false;
    const server = this.#tryRoute(request, this.#options.cluster.view(), failed)?.server;
    return server !== undefined && server.healthy && server.id !== request.route?.server.id;
  }

  /** Whether a server that was too slow to take a connection is still healthy, and has answered others meanwhile. */
  #isOnlyBusy({ request, route: { server }, backend }: Attempt, { cause }: TransferFailure): boolean {
    const isHealthy = isHealthyIn(this.#options.cluster.view(), server.id);
    return cause instanceof HandshakeTimeout && isHealthy && backend.upstream.lastAnswerAt > request.readyAt;
  }

  #route(request: ApiRequest, view: View, failed: readonly string[]): Route {
    const { updateRouting } = this.#options;
    const { document, pinned } = request;
    const sources = document && pinned === undefined ? serversFor(document, view) : undefined;
    const { favorite, turn } = request.exchange.connection;
    return route(view, request, { updateRouting, sources, failed, favorite, turn });
  }

  /** Undefined if no server can take the request. */
  #tryRoute(request: ApiRequest, view: View, failed: readonly string[]): Route | undefined {
    try {
      return this.#route(request, view, failed);
    } catch (error) {
      if (error instanceof Refusal) return undefined;
      throw error;
    }
  }

  #send(attempt: Attempt, view: View): Promise<Reply | Streamed> {
    const { discovery, gate, watches } = this.#options;
    const { info, document, hopped, ownView, pinned, exchange } = attempt.request;
    const { server } = attempt.route;
    // Held whole, so that it gets its instance header.
    if (pinned !== undefined && (document || info.path.endsWith('/version')))
      return forward(attempt, { buffering: 'whole' });
    if (document && !hopped && !ownView && discovery.needsMerge(document, view)) {
      return discovery.answer({ document, view, server, headers: exchange.headers, send: sendAsCaller(attempt) });
    }
    const isWatch = info.verb === 'watch' && info.resource !== '';
    // A pinned watch must not be carried to another server.
    if (isWatch && exchange.method === 'GET' && !exchange.upgrade && pinned === undefined) return watches.open(attempt);
    const endStage = startStage(attempt.request.timing, 'gateMs');
    return throughGate(attempt, gate)?.finally(endStage) ?? forward(attempt);
  }

  /** Throws the client's answer, unless the request may be sent again. */
  #checkRetry({ request, route: { server }, backend }: Attempt, failure: TransferFailure): void {
    if (request.exchange.closed) throw failure;
    if ((failure.cause as NodeJS.ErrnoException).code === 'UND_ERR_INVALID_ARG') {
      throw new Refusal(400, 'bad-request', "the request's method or one of its headers isn't valid HTTP");
    }
    backend.probeNow();
    if (request.sentAt === undefined || canRepeat(request) || (!failure.sent && isHeldWhole(request))) return;
    if (request.isRead || !failure.sent) throw unavailable('no-healthy-server');

    const { group, version, resource, verb } = request.info;
    const fields = {
      peer: server.id,
      hostname: server.hostname,
      gvr: `${group}/${version}/${resource}`,
      verb,
      auditID: request.auditId,
      err: failure,
    };
    this.#options.log.warn(fields, 'lost the answer to a write');
    // No Retry-After, or client-go would repeat a write that may have been applied.
    throw new Refusal(
      502,
      'outcome-unknown',
      'the connection to the apiserver failed, and the request may or may not have been applied',
    );
  }
}

function cacheLagMs({ request: { isRead, info, pinned, exchange }, route }: Attempt): number {
  if (!isRead || pinned !== undefined) return 0;
  return exchange.connection.cacheLag.waitMs(info, route.server.id, performance.now());
}

/** After a hop, the sidecar that holds the client's connection tries again. */
function metEtcdInTransition(request: ApiRequest, { status, body }: Reply): boolean {
  if (status !== 500 || request.hopped || !canRepeat(request) || request.info.subresource === 'proxy') return false;
  return ETCD_IN_TRANSITION.test(body.toString('latin1'));
}

function isHeldWhole({ body }: ApiRequest): boolean {
  return body === undefined || body.isWhole;
}

function canRepeat(request: ApiRequest): boolean {
  return request.isRead && isHeldWhole(request);
}
