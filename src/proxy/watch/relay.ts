import type { Writable } from 'node:stream';
import type { LimitFunction } from 'p-limit';
import { firstHeader, type HeaderList } from '../../http/headers.ts';
import type { Server } from '../../routing/view.ts';
import type { Logger } from '../../runtime/log.ts';
import { Backoff, sleep } from '../../runtime/wait.ts';
import type { EndCause, ResumeCause, WatchMetrics } from '../../telemetry/watch-metrics.ts';
import type { Attempt } from '../forward.ts';
import type { ApiRequest } from '../request.ts';
import { Downstream } from './downstream.ts';
import { watchEncoding, type WatchEncoding } from './encodings.ts';
import { plannedMove, resumeOrder, type Move, type Placement } from './placement.ts';
import { resumedFrom, withoutBookmarks, type WatchQuery } from './query.ts';
import { reopen, type ReopenOptions } from './reopen.ts';
import { Splice } from './splice.ts';
import { UpstreamWatch } from './upstream-watch.ts';

export interface WatchRelayOptions extends ReopenOptions {
  /** Shared by all watches, so that thousands of them don't arrive at one server at once. */
  readonly pace: LimitFunction;
  /** How long a watch waits for a server to take it. */
  readonly waitMs: number;
  readonly metrics: WatchMetrics;
  readonly log: Logger;
  /** It has been opened on a server, for the first time or again. */
  readonly onPlaced: (watch: WatchRelay) => void;
}

/** The client's request, as uvip first sent it. */
export interface WatchPlan {
  readonly query: WatchQuery;
  /** Path and query. They differ from the client's own if uvip has asked for bookmarks. */
  readonly target: string;
  readonly isTable: boolean;
  readonly resumable: boolean;
  /**
   * It is of a fence CRD, which the garbage collector watches like any other. Each fence ends that watch and empties its
   * cache, and would cost a list. But a fence has no objects, so its watch can go on from any version.
   */
  readonly isFence: boolean;
  /** When its `timeoutSeconds` run out. */
  readonly deadline: number;
}

/** For a response's head. A move holds back the events of a working watch meanwhile, so it gives up sooner. */
const OPEN_TIMEOUT_MS = { resume: 10_000, move: 2000 };
/** A 410 follows the head at once, so a server that stays quiet for this long has taken the watch. */
const REJECTION_MS = 1000;
const HEAD_DELAY_MS = 100;

/** One client's watch, which lasts while the servers behind it come and go. */
export class WatchRelay {
  readonly request: ApiRequest;
  readonly #plan: WatchPlan;
  readonly #options: WatchRelayOptions;
  readonly #splice: Splice;
  readonly #downstream: Downstream;
  #upstream: UpstreamWatch;
  /** Opened to take over from `#upstream`, if it doesn't start with a 410. */
  #candidate: UpstreamWatch | undefined;
  /** The servers that have refused to go on from one position, and the last ERROR event that one sent. */
  #rejections: { position: string | undefined; servers: Set<string>; event?: Buffer | undefined } | undefined;
  #state: 'relaying' | 'moving' | 'resuming' | 'over' = 'relaying';

  constructor(attempt: Attempt, encoding: WatchEncoding, plan: WatchPlan, options: WatchRelayOptions) {
    this.request = attempt.request;
    this.#plan = plan;
    this.#options = options;
    this.#splice = new Splice(plan.query, encoding, plan.isTable);
    this.#downstream = new Downstream(this.request.exchange, () => {
      this.#upstream.retryWrite();
      this.#candidate?.retryWrite();
    });
    this.#upstream = new UpstreamWatch(attempt, this.#splice, false, this.#downstream);
  }

  /** Undefined while no server has it. */
  get server(): Server | undefined {
    return this.#state === 'resuming' ? undefined : this.#upstream.server;
  }

  get position(): string | undefined {
    const { position } = this.#splice;
    return this.#plan.isFence && position !== undefined ? '0' : position;
  }

  /** Takes the head of the first server's 200, and gives the place for its body. */
  start(headers: HeaderList): Writable {
    this.request.exchange.onClose(() => this.#close());
    this.#downstream.start(headers, this.#bookmarksMayFail ? HEAD_DELAY_MS : 0);
    this.#run().catch((error: unknown) => {
      this.#options.log.error({ err: error, stack: (error as Error).stack }, 'failed to handle a request');
      this.#end('garbled');
    });
    return this.#upstream.inputFor(headers);
  }

  /** For the sidecar's shutdown. */
  endGently(): void {
    this.#end('shutdown');
  }

  /** Undefined if it is where it belongs. It has no targets while the watch can't move. */
  plannedMove(): Move | undefined {
    const move = plannedMove(this.#placement());
    if (!move) return undefined;
    const movable = this.#state === 'relaying' && this.position !== undefined && !this.#downstream.congested;
    return { cause: move.cause, targets: movable ? move.targets.filter((server) => !this.#wasRejectedBy(server)) : [] };
  }

  /** Tries the planned move. If no server takes it, the watch stays where it is. */
  move(): void {
    if (this.#state !== 'relaying') return;
    this.#state = 'moving';
    this.#upstream.notify();
  }

  get #over(): boolean {
    return this.#state === 'over';
  }

  /**
   * From 1.34, bookmarks make a watch without a resourceVersion a streaming list, which an apiserver fails at once if
   * its etcd is too old. The watch is then opened again as the client asked, before the client has seen a head.
   */
  get #bookmarksMayFail(): boolean {
    const { target, query } = this.#plan;
    return query.initialEvents !== 'none' && target !== this.request.exchange.target;
  }

  async #run(): Promise<void> {
    while (!this.#over) {
      const { outcome } = this.#upstream;
      if (outcome) await this.#afterUpstream(outcome);
      else if (this.#state === 'moving') await this.#move();
      else await this.#upstream.changed();
    }
  }

  async #afterUpstream(outcome: NonNullable<UpstreamWatch['outcome']>): Promise<void> {
    const { backend, segment } = this.#upstream;
    this.#state = 'resuming';
    if (outcome === 'garbled') return this.#end('garbled');
    if (outcome === 'ended' && this.#secondsLeft === 0) return this.#end('timeout');
    const { isFence } = this.#plan;
    if (outcome === 'rejected' && (!isFence || segment.from === undefined || segment.resumed))
      this.#noteRejection(this.#upstream.server, segment.rejection);
    if (outcome === 'rejected' && !segment.resumed && this.#bookmarksMayFail) return this.#reopenAsAsked();
    if (!this.#plan.resumable || this.position === undefined) {
      if (outcome === 'rejected') return this.#endRejected();
      return this.#end(outcome === 'ended' ? 'apiserver' : this.#plan.resumable ? 'no-position' : 'not-resumable');
    }
    // A stopping apiserver ends its watches just as it does one whose CRD has changed. Only /readyz tells them apart.
    if (outcome === 'ended' && !isFence && (await backend.health.isStillReady(this.#upstream.instance)))
      return this.#end('apiserver');
    return this.#resume(({ ended: 'stopping', broken: 'broken', rejected: 'expired' } as const)[outcome]);
  }

  async #resume(cause: ResumeCause): Promise<void> {
    const giveUpAt = performance.now() + this.#options.waitMs;
    const backoff = new Backoff(100, 2000);
    const eligible = () => resumeOrder(this.#placement());
    while (!(await this.#tryServers(eligible, cause)) && !this.#over) {
      const servers = eligible();
      if (this.#secondsLeft === 0) return this.#end('timeout');
      if (servers.length > 0 && servers.every((server) => this.#wasRejectedBy(server))) return this.#endRejected();
      const now = performance.now();
      if (now >= giveUpAt) return this.#end('no-server');
      await sleep(Math.min(backoff.next(), this.#plan.deadline - now));
    }
  }

  async #move(): Promise<void> {
    const planned = () => (this.#upstream.outcome ? undefined : plannedMove(this.#placement()));
    await this.#tryServers(() => planned()?.targets ?? [], planned()?.cause ?? 'rebalance');
    if (this.#state === 'moving') this.#state = 'relaying';
  }

  /** Gives each server one try. True if one has taken the watch. */
  async #tryServers(servers: () => readonly Server[], cause: ResumeCause): Promise<boolean> {
    const tried = new Set<string>();
    const next = () => {
      if (this.#over || this.position === undefined || this.#secondsLeft === 0) return undefined;
      return servers().find((server) => !tried.has(server.id) && !this.#wasRejectedBy(server));
    };
    while (next()) {
      // The server is chosen only when its turn comes, since the view and the position move on meanwhile.
      await this.#options.pace(async () => {
        const server = next();
        if (!server) return;
        tried.add(server.id);
        this.#upstream.setPaused(true);
        const { target, isFence } = this.#plan;
        await this.#open(
          server,
          resumedFrom(isFence ? withoutBookmarks(target) : target, this.position as string, this.#secondsLeft),
        );
      });
      if (await this.#candidateTakesOver()) {
        this.#options.metrics.resumed(cause);
        return true;
      }
      this.#upstream.setPaused(false);
    }
    return false;
  }

  async #reopenAsAsked(): Promise<void> {
    this.#rejections = undefined;
    // A client takes the head to mean that every later change will come as an event.
    this.#downstream.holdHead();
    await this.#open(this.#upstream.server, this.request.exchange.target);
    if (this.#candidate) this.#adopt(this.#candidate);
    else this.#end('no-position');
  }

  /** Sets the candidate, if the server answers 200. */
  async #open(server: Server, target: string): Promise<void> {
    const result = await reopen(this.#options, {
      request: this.request,
      server,
      target,
      timeoutMs: OPEN_TIMEOUT_MS[this.#state === 'moving' ? 'move' : 'resume'],
      accept: (attempt, headers) => {
        const candidate = new UpstreamWatch(attempt, this.#splice, true, this.#downstream);
        const sameEncoding = watchEncoding(firstHeader(headers, 'content-type')) === this.#splice.encoding;
        if (!sameEncoding) this.#noteRejection(server, undefined);
        if (!sameEncoding || this.#over) return candidate.destroy();
        this.#candidate = candidate;
        this.#downstream.start(headers, 0);
        return candidate.inputFor(headers);
      },
    });
    if (result === 'denied') this.#end('denied');
    if (result === 'rejected') this.#noteRejection(server, undefined);
  }

  async #candidateTakesOver(): Promise<boolean> {
    const candidate = this.#candidate;
    if (!candidate) return false;
    if (!candidate.segment.started) {
      const timer = setTimeout(() => candidate.notify(), REJECTION_MS);
      await candidate.changed();
      clearTimeout(timer);
    }
    if (candidate.segment.started || !candidate.outcome) return this.#adopt(candidate);
    this.#candidate = undefined;
    if (candidate.outcome === 'rejected' || candidate.outcome === 'garbled') {
      this.#noteRejection(candidate.server, candidate.segment.rejection);
    }
    return false;
  }

  #adopt(candidate: UpstreamWatch): boolean {
    if (this.#over) return false;
    this.#upstream.destroy();
    this.#upstream = candidate;
    this.#candidate = undefined;
    this.#state = 'relaying';
    this.#options.onPlaced(this);
    return true;
  }

  #noteRejection({ id }: Server, event: Buffer | undefined): void {
    const { position } = this;
    if (!this.#rejections || this.#rejections.position !== position)
      this.#rejections = { position, servers: new Set() };
    this.#rejections.servers.add(id);
    this.#rejections.event = event ?? this.#rejections.event;
  }

  #wasRejectedBy({ id }: Server): boolean {
    return this.#rejections?.position === this.position && this.#rejections?.servers.has(id) === true;
  }

  #placement(): Placement {
    const { cluster } = this.#options;
    const now = performance.now();
    return {
      view: cluster.view(),
      request: this.request,
      current: this.#upstream.server,
      uptimeMs: (server) => now - (cluster.backend(server)?.health.runningSince ?? now),
      turn: Math.floor(Math.random() * 2 ** 16),
    };
  }

  /** Rounded up, so that the watch never ends early. Undefined if the client set no time. */
  get #secondsLeft(): number | undefined {
    const leftMs = this.#plan.deadline - performance.now();
    return leftMs === Infinity ? undefined : Math.max(0, Math.ceil(leftMs / 1000));
  }

  #endRejected(): void {
    const event = this.#rejections?.event;
    if (event && !this.#over) this.#downstream.write([event]);
    this.#end('rejected');
  }

  #end(cause: EndCause): void {
    if (this.#over) return;
    this.#close();
    this.#downstream.end();
    this.#options.metrics.ended(cause);
  }

  #close(): void {
    this.#state = 'over';
    this.#upstream.destroy();
    this.#candidate?.destroy();
  }
}
