// How long every watch of a killed apiserver takes to go on through the peer, and what reads see meanwhile.
import { setTimeout as sleep } from 'node:timers/promises';
import { eventually } from '../testing/index.ts';
import { h2loadCommand } from './h2load.ts';
import { median } from './results.ts';
import { CONFIG_MAPS, OBJECT_BYTES, type Stage } from './stage.ts';
import { bytesRead } from './usage.ts';

const STREAMS = 100;
const READ_EVERY_MS = 20;

export async function watchMove(stage: Stage): Promise<void> {
  for (let round = 0; round < stage.size.moveRounds; round++) await moveOnce(stage);
}

async function moveOnce({ cluster, node, paths, size, token, results, contenders }: Stage): Promise<void> {
  const [, peer] = cluster.nodes;
  const count = size.watchConnections * STREAMS;
  const change = () => peer.direct.patch(paths.configMap, { metadata: { labels: { at: String(Date.now()) } } });
  const { resourceVersion } = (await change()).metadata;
  const url = `${node.uvip.url}${CONFIG_MAPS}?watch=1&fieldSelector=metadata.name%3Dbench&resourceVersion=${resourceVersion}`;
  const client = cluster.run(
    'watchers',
    h2loadCommand({ url, token, connections: size.watchConnections, streams: STREAMS, requests: count }),
  );
  const sum = async (name, labels?) => (await node.sidecar.metrics()).sum(name, labels);
  await client.until('to open every watch', async () => (await sum('uvip_watches', { route: 'local' })) >= count);
  const ends = await sum('uvip_watch_ends_total');

  const goal = bytesRead(client.pid!) + count * OBJECT_BYTES;
  const started = performance.now();
  await node.apiserver.stop('SIGKILL');
  await change();
  const latencies: number[] = [];
  // h2load reports nothing before a stream ends, so delivery shows in the bytes that it has read.
  while (bytesRead(client.pid!) < goal || (await sum('uvip_watches', { route: 'peer' })) < count) {
    if (performance.now() - started > 120_000) throw new Error('the watches did not all move');
    const asked = performance.now();
    await node.uvip.get(paths.configMap, { as: { token } });
    latencies.push(performance.now() - asked);
    await sleep(READ_EVERY_MS);
  }
  const seconds = (performance.now() - started) / 1000;
  if ((await sum('uvip_watch_ends_total')) !== ends) throw new Error('a watch ended instead of moving');

  const { name } = contenders.uvip;
  results.add(`moving ${count} watches off a killed apiserver, until each has its next event (s)`, name, seconds);
  results.add('a GET meanwhile, median (ms)', name, median(latencies));
  results.add('a GET meanwhile, slowest (ms)', name, Math.max(...latencies));
  await client.stop();
  await eventually('the watches to close', async () => (await sum('uvip_watches')) === 0);
  await node.apiserver.start();
  await cluster.converged();
}
