// Many CRDs at once, as an operator's chart installs and upgrades them.
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Widgets } from '../fixtures/widgets.ts';
import { eventually, type Cluster, type Endpoint } from '../index.ts';
import { helm } from '../programs/helm.ts';

export const manyWidgets = (label: string, count: number) =>
  Array.from({ length: count }, (_, i) => new Widgets(`${label}-${i}`));

export async function untilServed(all: Widgets[], endpoints: Endpoint[]): Promise<void> {
  const inDiscovery = async (endpoint: Endpoint) => {
    for (const { group } of all) await eventually('the CRD', () => endpoint.get(`/apis/${group}/v1`), { interval: 2 });
  };
  await Promise.all(endpoints.map(inDiscovery));
}

/** Gives a way to install a chart that has these in its `crds` folder, from where Helm creates them one by one. */
export function chartOf({ site }: Cluster, all: Widgets[]): (endpoint: Endpoint) => Promise<void> {
  const name = all[0].group.split('.')[0];
  const folder = join(site.dir, name);
  mkdirSync(join(folder, 'crds'), { recursive: true });
  writeFileSync(join(folder, 'Chart.yaml'), JSON.stringify({ apiVersion: 'v2', name, version: '1.0.0' }));
  for (const widgets of all) {
    writeFileSync(join(folder, 'crds', `${widgets.name}.yaml`), JSON.stringify(widgets.definition()));
  }
  return async (endpoint) => {
    const { code, stderr } = await helm(['install', name, folder, `--kubeconfig=${endpoint.kubeconfig()}`]);
    if (code !== 0 || stderr.includes('uvip:')) throw new Error(stderr);
  };
}

/** Sends every change before any has returned, in turn to each endpoint. Resolves to the warnings and failures. */
export async function switchAtOnce(all: Widgets[], endpoints: Endpoint[], storage: string): Promise<string[]> {
  // As client-go does, it repeats a change that was refused with 429.
  async function change(widgets: Widgets, i: number) {
    for (let tries = 1; ; tries++) {
      const reply = await widgets.change(endpoints[i % endpoints.length], { storage });
      if (reply.status !== 429 || tries === 10) return reply;
      await sleep(Number(reply.headers['retry-after']) * 1000);
    }
  }
  const replies = await Promise.all(all.map(change));
  return replies.flatMap(({ status, headers, text }) => (status === 200 ? (headers.warning ?? []) : text));
}

export function expiredHolds({ nodes }: Cluster): number {
  return nodes.flatMap(({ sidecar }) => sidecar.logs()).filter(({ msg }) => msg === 'a hold for a CRD change expired')
    .length;
}
