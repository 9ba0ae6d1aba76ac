/** The verdict, and all that leads to it. This is what `uvip status -o json` prints. */
import { sidecarLeaseName } from '../../cluster/leases/format.ts';
import { formatHostPort } from '../../http/address.ts';
import type { StorageVersion } from '../../kube/storage-version.ts';
import { formatVersion } from '../../routing/version.ts';
import {
  disagreements,
  partlyServed,
  unavailableWithout,
  type Disagreement,
  type PartlyServed,
} from './differences.ts';
import { standpoints } from './sidecar-views.ts';
import { ownSighting, type Finding } from './node-status.ts';

export interface ServerStatus {
  readonly hostname: string;
  readonly id: string;
  /** The effective version. Only a sidecar can tell. */
  readonly version: string | null;
  readonly gitVersion: string | null;
  /** `running`: it renews its Lease, but no sidecar says whether it is ready. `silent`: it wasn't seen to renew. */
  readonly health: 'healthy' | 'unready' | 'down' | 'running' | 'silent' | 'replaced';
  readonly sidecar: 'ready' | 'unready' | 'silent' | 'garbled' | 'none';
  readonly address: string | null;
  readonly updateRouting: string | null;
  /** The built-in resources that answer 503 while it is down. */
  readonly unavailableWhileDown: readonly string[];
}

export interface StorageVersions {
  readonly items: readonly StorageVersion[];
  /** Why they couldn't be listed, if they couldn't. */
  readonly unknown: string | null;
}

export interface Assessment {
  /** Any one server may be taken down. */
  readonly safe: boolean;
  /** Empty exactly when it is safe. */
  readonly problems: readonly string[];
  readonly apiservers: readonly ServerStatus[];
  readonly partlyServed: readonly PartlyServed[];
  readonly storageVersions: { readonly unknown: string | null; readonly disagreeing: readonly Disagreement[] };
}

export function assess(
  findings: readonly Finding[],
  { items, unknown }: StorageVersions,
  expected?: number,
): Assessment {
  const all = standpoints(findings, items);
  const alive = living(findings);
  const members = unreplaced(findings, expected);
  const problems = members.flatMap((finding) => problemsOf(finding, members));
  if (members.length === 0) problems.push('kube-system has no Lease of any apiserver');
  if (members.length === 1) problems.push('there is only one apiserver');
  if (expected !== undefined && alive.length < expected) {
    problems.push(`${expected} apiservers were expected, but ${alive.length} showed signs of life`);
  }
  return {
    safe: problems.length === 0,
    problems,
    apiservers: findings.map((finding) => {
      const { hostname, id, record, report } = finding;
      return {
        hostname,
        id,
        version: record?.catalog ? formatVersion(record.catalog.version) : null,
        gitVersion: record?.catalog?.gitVersion ?? null,
        health: members.includes(finding) ? healthOf(finding) : 'replaced',
        sidecar: sidecarOf(finding),
        address: record ? formatHostPort(record.address) : null,
        updateRouting: report?.updateRouting ?? null,
        unavailableWhileDown: unavailableWithout(id, findings, all),
      };
    }),
    partlyServed: partlyServed(members),
    storageVersions: { unknown, disagreeing: disagreements(items, findings) },
  };
}

/** `expected` is how many apiservers the operator says there should be. Leases alone can't tell lost from replaced. */
export function unreplaced(findings: readonly Finding[], expected: number | undefined): readonly Finding[] {
  const alive = living(findings);
  return expected !== undefined && alive.length >= expected ? alive : findings;
}

function living(findings: readonly Finding[]): Finding[] {
  const inUse = findings.flatMap(({ report }) => report?.servers ?? []).filter(({ healthy }) => healthy);
  return findings.filter(({ id, renewed, report }) => renewed || report || inUse.some((server) => server.id === id));
}

function healthOf(finding: Finding): ServerStatus['health'] {
  const own = ownSighting(finding);
  if (own && !own.healthy) return own.running ? 'unready' : 'down';
  if (!finding.renewed) return 'silent';
  return own ? 'healthy' : 'running';
}

export function sidecarOf({ record, garbled, report }: Finding): ServerStatus['sidecar'] {
  if (garbled !== undefined) return 'garbled';
  if (!record) return 'none';
  if (!report) return 'silent';
  return report.obstacle === undefined ? 'ready' : 'unready';
}

/** Its own faults; failing those, what only other sidecars can see. */
function problemsOf(finding: Finding, findings: readonly Finding[]): string[] {
  const own = [apiserverProblem(finding), sidecarProblem(finding)].filter((problem) => problem !== undefined);
  const problems = own.length > 0 ? own : findings.flatMap((observer) => objection(observer, finding) ?? []);
  return problems.map((problem) => `${finding.hostname}: ${problem}`);
}

function apiserverProblem(finding: Finding): string | undefined {
  const health = healthOf(finding);
  if (health === 'down') return 'the apiserver is down';
  if (health === 'unready') return "the apiserver isn't ready";
  if (health !== 'silent') return undefined;
  if (finding.identity) return `the apiserver was not seen to renew its Lease, ${finding.id}`;
  if (!finding.report) return 'the apiserver has no Lease';
  return "no apiserver's Lease goes with this hostname: check the sidecar's --hostname-override";
}

function sidecarProblem(finding: Finding): string | undefined {
  const lease = sidecarLeaseName(finding.id);
  switch (sidecarOf(finding)) {
    case 'none':
      return 'it has no sidecar, so its clients are not protected';
    case 'garbled':
      return `the sidecar's Lease, ${lease}, is garbled: ${finding.garbled}`;
    case 'silent':
      return `the sidecar was not seen to renew its Lease, ${lease}`;
    case 'unready':
      return `the sidecar isn't ready: ${finding.report?.obstacle}`;
    case 'ready':
      return ownSighting(finding) ? undefined : "the sidecar's report leaves out its own apiserver";
  }
}

/** A server that one sidecar can't use is no fallback for that sidecar's clients. */
function objection({ hostname, report }: Finding, { id }: Finding): string | undefined {
  if (!report) return undefined;
  const sighting = report.servers.find((server) => server.id === id);
  if (!sighting?.healthy) return `the sidecar of ${hostname} doesn't see it as healthy`;
  if (!sighting.takesOurWord) return `it doesn't accept the front-proxy pair of the sidecar of ${hostname}`;
  return undefined;
}
