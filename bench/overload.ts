// Clients that take more than their share of a sidecar's memory or connections.
import { once } from 'node:events';
import { finished } from 'node:stream/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import { connect } from 'node:tls';
import type { Under } from './bystanders.ts';
import { h2load, h2loadCommand } from './h2load.ts';
import type { Stage } from './stage.ts';
import { CHEAP, CHEAP_OBJECT, cheapWatch, stalling } from './stand-in.ts';
import { MIB, residentBytes } from './usage.ts';

export async function connectAtOnce({ node, size, token, results }: Stage, under: Under): Promise<void> {
  const count = size.watchConnections * 50;
  const name = `${count.toLocaleString('en')} clients connect at once`;
  await under(name, async () => {
    const started = performance.now();
    await h2load({ url: node.uvip.url + CHEAP_OBJECT, token, connections: count, streams: 1, requests: count });
    results.add('until the last is answered (s)', name, (performance.now() - started) / 1000);
    return 0;
  });
}

export async function stalledReaders({ node, contenders, size, results }: Stage, under: Under): Promise<void> {
  await contenders.uvip.restart();
  const sessions = Array.from({ length: Math.ceil(size.watchConnections / 5) }, () => node.uvip.connect());
  const name = `${(sessions.length * size.watchConnections).toLocaleString('en')} stalled readers`;
  const before = residentBytes(node.sidecar.pid!);
  const peak = { resident: before, buffered: 0 };
  const watches: any[] = [];
  await under(name, async () => {
    for (const http2 of sessions) {
      const open = async (_, i: number) => {
        const { stream } = await node.uvip.open(stalling(i % 2 ? CHEAP : cheapWatch(100)), { http2 });
        stream.on('error', () => {});
        if (i % 2 === 0) watches.push(stream);
      };
      await Promise.all(Array.from({ length: size.watchConnections }, open));
    }
    for (const until = performance.now() + size.loadSeconds * 2000; performance.now() < until; await sleep(200)) {
      peak.resident = Math.max(peak.resident, residentBytes(node.sidecar.pid!));
      peak.buffered = Math.max(peak.buffered, (await node.sidecar.metrics()).sum('uvip_buffered_bytes'));
    }
    return 0;
  });
  const metrics = await node.sidecar.metrics();
  const shed = (cause: string) => metrics.sum('uvip_shed_total', { cause });
  results.add('extra memory at the peak (MiB)', name, (peak.resident - before) / MIB);
  results.add('of that, counted as buffers (MiB)', name, peak.buffered / MIB);
  results.add('lists cut', name, shed('slow-client'));
  results.add('watches ended', name, shed('slow-watch'));

  // Woken, a watch that was ended gives its last events and a clean end. The others go on.
  let clean = 0;
  for (const stream of watches)
    void finished(stream.resume()).then(
      () => (clean += Number(stream.rstCode === 0)),
      () => {},
    );
  await node.sidecar.until('to let the ended watches be read', () => clean >= shed('slow-watch'));
  results.add('of those, read to a clean end', name, clean);
  for (const session of sessions) session.destroy();
}

export async function greedyAddress({ cluster, node, size, token, results }: Stage): Promise<void> {
  const limit = size.watchConnections * 10;
  const { flags = [] } = node.sidecar.settings;
  await node.sidecar.restart({ flags: [...flags, `--max-connections=${limit}`] });
  const url = node.uvip.url + cheapWatch(0.01);
  const greedy = cluster.run('greedy', h2loadCommand({ url, token, connections: limit, streams: 1, requests: limit }));
  // The peer's sidecar keeps a few.
  await greedy.until('to take every connection', async () => {
    const metrics = await node.sidecar.metrics();
    return (
      metrics.sum('uvip_connections') >= limit && metrics.sum('uvip_requests_in_flight', { kind: 'watch' }) >= limit - 8
    );
  });

  const { host, port } = node.uvip;
  const started = performance.now();
  const newcomers = Array.from({ length: Math.ceil(limit / 50) }, () =>
    connect({ host, port, ca: cluster.site.ca.cert, localAddress: cluster.balancer.host }),
  );
  await Promise.all(
    newcomers.map(async (socket) => {
      socket.write(`GET ${cheapWatch(0.01)} HTTP/1.1\r\nHost: uvip\r\n\r\n`);
      const [head] = await once(socket, 'data');
      if (!String(head).startsWith('HTTP/1.1 200')) throw new Error(`a newcomer got ${head}`);
    }),
  );
  const name = `one address keeps all ${limit.toLocaleString('en')} connections busy`;
  results.add(`until ${newcomers.length} newcomers are all answered (ms)`, name, performance.now() - started);
  for (const socket of newcomers) socket.destroy();
  await greedy.stop();
  node.sidecar.settings.flags = flags;
}
