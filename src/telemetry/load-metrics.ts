import { Counter, Histogram, type Registry } from 'prom-client';

const SHED_CAUSES = [
  'queue-full',
  'queue-timeout',
  'slow-watch',
  'slow-client',
  'connection-evicted',
  'connection-refused',
] as const;

export type ShedCause = (typeof SHED_CAUSES)[number];

export class LoadMetrics {
  readonly #shed: Counter<'cause'>;
  readonly #delay: Histogram;

  constructor(registry: Registry) {
    const registers = [registry];
    this.#shed = new Counter({
      name: 'uvip_shed_total',
      help: 'Requests, streams and busy connections that uvip turned away or cut for lack of room.',
      labelNames: ['cause'],
      registers,
    });
    this.#delay = new Histogram({
      name: 'uvip_event_loop_delay_seconds',
      help: 'How late a timer fires, which every request waits as well, several times over.',
      buckets: [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5],
      registers,
    });
    // rate() misses the first increase of a series that didn't exist before it.
    for (const cause of SHED_CAUSES) this.#shed.inc({ cause }, 0);
  }

  shed(cause: ShedCause): void {
    this.#shed.inc({ cause });
  }

  eventLoopDelayed(ms: number): void {
    this.#delay.observe(ms / 1000);
  }
}
