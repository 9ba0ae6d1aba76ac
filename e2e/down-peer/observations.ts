// What the scenarios of this folder look at.
import { eventually, type Node } from '../../testing/index.ts';
import { leasePath } from '../../testing/stand-ins/peers.ts';

/** A sidecar's times for a host that is down, in seconds, once it has some. */
export function downTimes({ sidecar }: Node, hostname: string) {
  return eventually(`${hostname} to count as down`, async () => {
    const { text } = await sidecar.admin('/metrics');
    const value = (name: string) =>
      new RegExp(`^uvip_apiserver_${name}_timestamp_seconds\\{.*hostname="${hostname}"\\} (.*)$`, 'm').exec(text)?.[1];
    const [since, forgetAt] = [value('down_since'), value('forget')];
    return since !== undefined && { since: Number(since), forgetAt: forgetAt === '+Inf' ? Infinity : Number(forgetAt) };
  });
}

export async function hostnamesKnownTo({ sidecar }: Node): Promise<string[]> {
  const samples = (await sidecar.metrics()).find('uvip_apiserver_info');
  return samples.map(({ labels }) => labels.hostname).sort();
}

export async function noteAbout({ direct }: Node, hostname: string) {
  const text = (await direct.get(leasePath(hostname))).metadata.annotations['uvip.io/down'];
  return text && JSON.parse(text);
}

export function warningsAbout({ sidecar }: Node, hostname: string): string[] {
  return sidecar
    .logs()
    .filter((line) => line.level === 'warn' && line.hostname === hostname)
    .map(({ msg }) => msg);
}
