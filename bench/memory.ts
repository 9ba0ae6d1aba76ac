// What a proxy uses when idle, and while a slow client reads a very large list.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Contender } from './contenders.ts';
import { h2load } from './h2load.ts';
import { tokenGet } from './requests.ts';
import { interleave, type Stage } from './stage.ts';
import { cpuTime, measured, MIB, residentBytes } from './usage.ts';

const READ_BYTES_PER_MS = 80_000;

export async function idle({ proxies, size, results }: Stage): Promise<void> {
  for (const proxy of proxies) await proxy.restart();
  // V8 goes on compiling and compacting for a while after a start.
  await sleep(size.idleSeconds * 2500);
  for (let round = 0; round < size.watchRounds; round++) {
    const before = proxies.map((proxy) => cpuTime(...proxy.pids()));
    const seconds = size.idleSeconds / size.watchRounds;
    await sleep(seconds * 1000);
    proxies.forEach(({ name, pids }, i) => {
      results.add('idle memory (MiB)', name, residentBytes(pids()[0]) / MIB);
      results.add('idle CPU (% of a core)', name, (cpuTime(...pids()) - before[i]) / seconds / 10_000);
    });
  }
}

export async function slowList(stage: Stage): Promise<void> {
  const { node, size, proxies } = stage;
  const path = '/api/v1/namespaces/kube-public/configmaps';
  for (let i = 0; i < size.listMegabytes; i++) {
    await node.direct.create(path, { metadata: { name: `large-${i}` }, data: { value: 'x'.repeat(1_000_000) } });
  }
  await interleave(proxies, size.watchRounds, (contender) => readSlowly(stage, contender, path));
  await interleave(proxies, size.watchRounds, async ({ name, endpoint, pids, http1 }) => {
    const load = { url: endpoint.url + path, token: stage.token, http1, requests: 1, connections: 1, streams: 1 };
    const { cpu } = await measured(pids(), () => h2load(load));
    stage.results.add('CPU per MiB of a large list (µs)', name, cpu / ((size.listMegabytes * 1e6) / MIB));
  });
  await node.direct.delete(path);
}

async function readSlowly(stage: Stage, contender: Contender, path: string): Promise<void> {
  const { size, results } = stage;
  await contender.restart();
  await h2load(tokenGet(stage, contender));
  const [pid] = contender.pids();
  const before = residentBytes(pid);
  let peak = before;
  const sampler = setInterval(() => (peak = Math.max(peak, residentBytes(pid))), 20);

  const { stream } = await contender.endpoint.open(path, { http2: !contender.http1 });
  // Long enough for a proxy without backpressure to have swallowed the list.
  await sleep(size.listMegabytes * 5);
  const started = performance.now();
  let bytes = 0;
  for await (const chunk of stream) {
    bytes += chunk.length;
    const ahead = bytes / READ_BYTES_PER_MS - (performance.now() - started);
    if (ahead > 5) await sleep(ahead);
  }
  clearInterval(sampler);
  if (bytes < size.listMegabytes * 1_000_000) throw new Error(`${contender.name} gave only ${bytes} bytes of the list`);
  results.add(
    `extra memory, ${size.listMegabytes} MB list to a slow reader (MiB)`,
    contender.name,
    (peak - before) / MIB,
  );
}
