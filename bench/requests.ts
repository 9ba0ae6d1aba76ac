// CPU per request, and added latency.
import { join } from 'node:path';
import type { Contender } from './contenders.ts';
import { h2load, type Load } from './h2load.ts';
import { median } from './results.ts';
import { interleave, type Stage } from './stage.ts';
import { cpuTime, measured } from './usage.ts';

export const GET_BY_TOKEN = 'CPU per 2 KiB GET, by token (µs)';
export const GET_BY_CERTIFICATE = 'CPU per 2 KiB GET, by certificate (µs)';
export const WRITE = 'CPU per 2 KiB custom-resource write (µs)';
export const LATENCY = 'added median latency (µs)';

/** V8 compiles the hot path during the first several thousand requests. */
const WARM_UP_ROUNDS = 3;

async function warmUp(contenders: Contender[], load: (contender: Contender) => Load): Promise<void> {
  const compiling = contenders.filter(({ name }) => !name.startsWith('HAProxy'));
  await interleave(compiling, WARM_UP_ROUNDS, (contender) => h2load(load(contender)));
}

export function tokenGet({ paths, token, size }: Stage, { endpoint, http1 }: Contender, path = paths.configMap): Load {
  return { url: endpoint.url + path, token, http1, requests: size.requests, connections: 4, streams: 8 };
}

export async function cpuPerRequest(
  stage: Stage,
  measure: string,
  contenders: Contender[],
  load: (contender: Contender) => Load,
) {
  await warmUp(contenders, load);
  await interleave(contenders, stage.size.rounds, async (contender) => {
    const apiserverBefore = cpuTime(stage.node.apiserver.pid!);
    const { cpu, result } = await measured(contender.pids(), () => h2load(load(contender)));
    stage.results.add(measure, contender.name, cpu / result.answered);
    const share = cpu / (cpuTime(stage.node.apiserver.pid!) - apiserverBefore);
    stage.results.add(measure.replace('(µs)', "(% of the apiserver's)"), contender.name, share * 100);
  });
}

export async function reads(stage: Stage): Promise<void> {
  await cpuPerRequest(stage, GET_BY_TOKEN, [...stage.proxies, stage.contenders.bare], (contender) =>
    tokenGet(stage, contender),
  );
  await cpuPerRequest(stage, GET_BY_CERTIFICATE, stage.proxies, (contender) => ({
    ...tokenGet(stage, contender),
    url: contender.certificateUrl + stage.paths.configMap,
    token: undefined,
  }));
}

/** An update that changes nothing: the proxy's work is the same, and the same body stays valid. */
export async function writeLoad(stage: Stage): Promise<(contender: Contender) => Load> {
  const { node, paths, cluster } = stage;
  const bodyFile = cluster.site.write('widget.json', (await node.direct.request(paths.widget)).text);
  return (contender) => ({ ...tokenGet(stage, contender, paths.widget), method: 'PUT', bodyFile });
}

export async function writes(stage: Stage): Promise<void> {
  await cpuPerRequest(stage, WRITE, stage.proxies, await writeLoad(stage));
}

/** One request at a time, each contender's round next to a direct one. */
export async function latency(stage: Stage): Promise<void> {
  const { contenders, proxies, paths, size, results, cluster } = stage;
  const logFile = join(cluster.site.dir, 'latencies.tsv');
  const all = [...proxies, contenders.hop, contenders.bare];
  const timed = async (contender: Contender) => {
    const load = { ...tokenGet(stage, contender, paths.peerOnly), connections: 1, streams: 1, logFile };
    return median((await h2load({ ...load, requests: Math.ceil(size.requests / 4) })).latencies);
  };
  await warmUp(all, (contender) => tokenGet(stage, contender, paths.peerOnly));
  await interleave(all, size.rounds, async (contender) => {
    const direct = await timed(contenders.direct);
    results.add(LATENCY, contender.name, (await timed(contender)) - direct);
    results.add('median latency (µs)', 'direct', direct);
  });
}
