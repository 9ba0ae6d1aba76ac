// The rates at which one sidecar fills a core, and what a Lease renewal that queues behind them then takes.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Endpoint, FRONT_PROXY_NAME, kubeconfigText } from '../testing/index.ts';
import { h2load, h2loadCommand, type Load } from './h2load.ts';
import { median, quantile } from './results.ts';
import { OBJECT_BYTES, type Stage } from './stage.ts';
import { bytesRead, measured } from './usage.ts';

const CHEAP = '/api/v1/namespaces/cheap/configmaps';
const LEASES = '/apis/coordination.k8s.io/v1/namespaces/default/leases';

export async function saturation(stage: Stage): Promise<void> {
  const { cluster, node, size, token } = stage;
  const { site } = cluster;
  const upstream = new Endpoint(site, cluster.balancer.host);
  const pairs = { uvip: site.users.uvip, [FRONT_PROXY_NAME]: site.users.frontProxy };
  const { host, port } = upstream;
  const settings = { host, port, target: node.direct.url, ca: site.ca.cert, pairs, objectBytes: OBJECT_BYTES };
  const program = join(import.meta.dirname, 'cheap-upstream.ts');
  const files = { certFile: node.certFile, keyFile: node.keyFile };
  const standIn = cluster.run('cheap-upstream', [process.execPath, program, JSON.stringify({ ...settings, ...files })]);
  await standIn.until('to answer', () => upstream.get(CHEAP));
  const pointAt = async ({ url }: Endpoint) => {
    writeFileSync(node.sidecar.kubeconfigFile, kubeconfigText(url, site.ca.cert, site.users.uvip));
    await stage.contenders.uvip.restart();
  };
  await pointAt(upstream);
  await node.direct.create(LEASES, { metadata: { name: 'bench' }, spec: {} });

  const gets = (connections: number, streams: number, perSecond?: number) => async () => {
    const load: Load = {
      url: `${node.uvip.url}${CHEAP}/x`,
      token,
      seconds: Math.ceil(size.loadSeconds),
      connections,
      streams,
      perSecond,
    };
    return (await h2load(load)).answered;
  };
  await h2load({ url: `${node.uvip.url}${CHEAP}/x`, token, requests: size.requests * 4, connections: 8, streams: 8 });
  await under(stage, 'no load', () => sleep(size.loadSeconds * 1000, 0));
  const fullRate = await under(stage, 'GETs, 64 at a time', gets(8, 8));
  await under(stage, 'GETs, at half that rate', gets(8, 8, Math.ceil(fullRate / 2)));
  if (size.watchConnections > 1) await under(stage, 'GETs, 1,000 at a time', gets(50, 20));
  const fullEventRate = await underEvents(stage, 'events, as many as it takes', Infinity);
  await underEvents(stage, 'events, at half that rate', fullEventRate / 2);

  await pointAt(node.direct);
  await standIn.stop();
}

async function underEvents(stage: Stage, name: string, perSecond: number): Promise<number> {
  const { cluster, node, size, token } = stage;
  const connections = Math.ceil(size.watchConnections / 5);
  const count = connections * 100;
  const url = `${node.uvip.url}${CHEAP}?watch=1&perSecond=${Math.min(perSecond / count, 1000)}`;
  const client = cluster.run('watchers', h2loadCommand({ url, token, connections, streams: 100, requests: count }));
  await client.until('to get events', () => bytesRead(client.pid!) > count * OBJECT_BYTES * 10);
  const rate = await under(stage, name, async () => {
    const before = bytesRead(client.pid!);
    await sleep(size.loadSeconds * 1000);
    return (bytesRead(client.pid!) - before) / OBJECT_BYTES;
  });
  await client.stop();
  return rate;
}

/** Renews a Lease through the sidecar, on a connection of its own, for as long as `load` runs. Gives the load's rate. */
async function under({ node, results }: Stage, name: string, load: () => Promise<number>): Promise<number> {
  const http2 = node.uvip.connect();
  const latencies: number[] = [];
  let loaded = true;
  async function renew(): Promise<void> {
    const started = performance.now();
    await node.uvip.patch(
      `${LEASES}/bench`,
      { spec: { renewTime: new Date().toISOString().replace('Z', '000Z') } },
      { http2 },
    );
    latencies.push(performance.now() - started);
  }
  await renew();
  latencies.length = 0;

  const measuring = measured([node.sidecar.pid!], load).finally(() => (loaded = false));
  const renewing = async () => {
    while (loaded) await renew().then(() => sleep(50));
  };
  const [{ result, cpu, seconds }] = await Promise.all([measuring, renewing()]);
  http2.close();
  if (result > 0) results.add('rate (per second)', name, result / seconds);
  results.add("the sidecar's CPU (% of a core)", name, cpu / seconds / 10_000);
  results.add('Lease renewal, median (ms)', name, median(latencies));
  results.add('Lease renewal, 99th percentile (ms)', name, quantile(latencies, 0.99));
  return result / seconds;
}
