import { Counter, type Metric, type Registry } from 'prom-client';

const ROUTES = ['local', 'peer', 'none'] as const;
const RETRY_CAUSES = ['connection', 'peer-refused', 'not-served'] as const;
const LATENCY_BOUNDS = [0.0001, 0.00025, 0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, Infinity];
const LATENCY = 'uvip_added_latency_seconds';

type Route = (typeof ROUTES)[number];

class Tally {
  /** By reason, then by status code. */
  readonly answers = new Map<string, Map<number, number>>();
  /** One count for each bound, of the latencies between it and the one before. */
  readonly latencies = LATENCY_BOUNDS.map(() => 0);
  latencySum = 0;
}

/**
 * Every label comes from a small fixed set, never from a client. Requests are tallied here and handed over at each
 * scrape, because prom-client validates and hashes the labels at every increment.
 */
export class RequestMetrics {
  readonly #tallies: Record<Route, Tally> = { local: new Tally(), peer: new Tally(), none: new Tally() };
  readonly #retries: Counter<'cause'>;

  constructor(registry: Registry) {
    const registers = [registry];
    const requests: Counter = new Counter({
      name: 'uvip_requests_total',
      help: 'Requests by where they went (local, peer, or none when uvip answered), why, and status code.',
      labelNames: ['route', 'reason', 'code'],
      registers,
      collect: () => this.#handOverAnswers(requests),
    });
    this.#retries = new Counter({
      name: 'uvip_request_retries_total',
      help: 'Attempts that failed in a way that allowed another.',
      labelNames: ['cause'],
      registers,
    });
    // rate() misses the first increase of a series that didn't exist before it.
    for (const cause of RETRY_CAUSES) this.#retries.inc({ cause }, 0);

    // prom-client's Histogram can't be given totals, but its registry takes anything that has `get`.
    const latency = {
      name: LATENCY,
      help: 'Time from when uvip had a request until it sent it on: routing, connecting, failed attempts and write gates.',
      type: 'histogram',
    };
    const get = () => ({ ...latency, values: [...this.#latencySamples('local'), ...this.#latencySamples('peer')] });
    registry.registerMetric({ ...latency, get } as unknown as Metric);
  }

  answered(route: Route, reason: string, code: number): void {
    const { answers } = this.#tallies[route];
    let codes = answers.get(reason);
    if (!codes) answers.set(reason, (codes = new Map<number, number>()));
    codes.set(code, (codes.get(code) ?? 0) + 1);
  }

  retried(cause: (typeof RETRY_CAUSES)[number]): void {
    this.#retries.inc({ cause });
  }

  delayed(route: Route, ms: number): void {
    const tally = this.#tallies[route];
    const seconds = ms / 1000;
    const bucket = LATENCY_BOUNDS.findIndex((bound) => seconds <= bound);
    tally.latencies[bucket] = (tally.latencies[bucket] ?? 0) + 1;
    tally.latencySum += seconds;
  }

  #handOverAnswers(counter: Counter): void {
    counter.reset();
    for (const route of ROUTES) {
      for (const [reason, codes] of this.#tallies[route].answers) {
        for (const [code, count] of codes) counter.inc({ route, reason, code }, count);
      }
    }
  }

  #latencySamples(route: Route) {
    const { latencies, latencySum } = this.#tallies[route];
    let count = 0;
    const buckets = LATENCY_BOUNDS.map((bound, i) => {
      count += latencies[i] ?? 0;
      return {
        metricName: `${LATENCY}_bucket`,
        labels: { le: bound === Infinity ? '+Inf' : bound, route },
        value: count,
      };
    });
    return [
      ...buckets,
      { metricName: `${LATENCY}_sum`, labels: { route }, value: latencySum },
      { metricName: `${LATENCY}_count`, labels: { route }, value: count },
    ];
  }
}
