import { Registry } from 'prom-client';
import t from 'tap';
import { Metrics } from '../../testing/clients/metrics.ts';
import { RequestMetrics } from '../../src/telemetry/request-metrics.ts';

t.test('every request is counted once, however often it is scraped', async (t) => {
  const registry = new Registry();
  const metrics = new RequestMetrics(registry);
  for (const code of [200, 200, 404]) metrics.answered('peer', 'peer-only', code);
  for (const ms of [0.05, 1, 60_000]) metrics.delayed('peer', ms);
  await registry.metrics();
  const scrape = new Metrics(await registry.metrics());

  t.equal(scrape.sum('uvip_requests_total', { route: 'peer', reason: 'peer-only', code: '200' }), 2);
  t.equal(scrape.sum('uvip_requests_total'), 3);
  const upTo = (le: string) => scrape.sum('uvip_added_latency_seconds_bucket', { route: 'peer', le });
  t.same(['0.0001', '0.00025', '0.001', '10', '+Inf'].map(upTo), [1, 1, 2, 2, 3]);
  t.equal(scrape.sum('uvip_added_latency_seconds_count'), 3);
  t.equal(scrape.sum('uvip_added_latency_seconds_sum'), 60.00105);
  t.match(scrape.text, '# TYPE uvip_added_latency_seconds histogram');
});
