// The rates at which one sidecar fills a core, and what other clients' requests take meanwhile.
import { setTimeout as sleep } from 'node:timers/promises';
import { bystanders, type Under } from './bystanders.ts';
import { h2load, h2loadCommand } from './h2load.ts';
import { connectAtOnce, greedyAddress, stalledReaders } from './overload.ts';
import { OBJECT_BYTES, type Stage } from './stage.ts';
import { behindStandIn, CHEAP_OBJECT, cheapWatch } from './stand-in.ts';
import { bytesRead } from './usage.ts';

export async function saturation(stage: Stage): Promise<void> {
  const under = await bystanders(stage);
  await behindStandIn(stage, async () => {
    await underGets(stage, under);
    const fullEventRate = await underEvents(stage, under, 'events, as many as it takes', Infinity);
    await underEvents(stage, under, 'events, at half that rate', fullEventRate / 2);
    await connectAtOnce(stage, under);
    await stalledReaders(stage, under);
    await greedyAddress(stage);
  });
}

async function underGets({ node, size, token, results }: Stage, under: Under): Promise<void> {
  const url = node.uvip.url + CHEAP_OBJECT;
  const seconds = Math.ceil(size.loadSeconds);
  const warmUpSeconds = Math.floor(size.loadSeconds / 2);
  function gets(name: string, connections: number, streams: number, perSecond?: number) {
    const load = async () => {
      const { answered, refused } = await h2load({
        url,
        token,
        seconds,
        warmUpSeconds,
        connections,
        streams,
        perSecond,
        mayShed: true,
      });
      // h2load doesn't tell one 4xx from another.
      const shed = (await node.sidecar.metrics()).sum('uvip_requests_total', { code: '429' });
      if (refused > shed) throw new Error(`${refused} requests were refused, but only ${shed} with 429`);
      results.add('429s (per second)', name, refused / seconds);
      return answered / seconds;
    };
    return under(name, load, { from: warmUpSeconds, to: warmUpSeconds + seconds });
  }
  await h2load({ url, token, requests: size.requests * 4, connections: 8, streams: 8 });
  await under('no load', () => sleep(size.loadSeconds * 1000, 0));
  let fullRate = 0;
  for (let round = 0; round < size.moveRounds; round++) {
    for (const [connections, streams] of size.floods) {
      const name = `GETs, ${(connections * streams).toLocaleString('en')} at a time`;
      fullRate = Math.max(fullRate, await gets(name, connections, streams));
    }
  }
  await gets('GETs, at half the full rate', 8, 8, Math.ceil(fullRate / 2));
}

async function underEvents({ cluster, node, size, token }: Stage, under: Under, name: string, perSecond: number) {
  const connections = Math.ceil(size.watchConnections / 5);
  const count = connections * 100;
  const url = node.uvip.url + cheapWatch(Math.min(perSecond / count, 1000));
  const client = cluster.run('watchers', h2loadCommand({ url, token, connections, streams: 100, requests: count }));
  await client.until('to get events', () => bytesRead(client.pid!) > count * OBJECT_BYTES * 10);
  const rate = await under(name, async () => {
    const before = bytesRead(client.pid!);
    await sleep(size.loadSeconds * 1000);
    return (bytesRead(client.pid!) - before) / OBJECT_BYTES / size.loadSeconds;
  });
  await client.stop();
  return rate;
}
