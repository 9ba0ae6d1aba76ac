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
import { sidecarViews } from './sidecar-views.ts';
import { ownPeerStatus, type NodeStatus } from './node-status.ts';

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
  nodes: readonly NodeStatus[],
  { items, unknown }: StorageVersions,
  expected?: number,
): Assessment {
  const all = sidecarViews(nodes, items);
  const running = runningNodes(nodes);
  const members = unreplaced(nodes, expected);
  const problems = members.flatMap((node) => problemsOf(node, members));
  if (members.length === 0) problems.push('kube-system has no Lease of any apiserver');
  if (members.length === 1) problems.push('there is only one apiserver');
  if (expected !== undefined && running.length < expected) {
    problems.push(`${expected} apiservers were expected, but ${running.length} showed signs of life`);
  }
  return {
    safe: problems.length === 0,
    problems,
    apiservers: nodes.map((node) => {
      const { hostname, id, record, report } = node;
      return {
        hostname,
        id,
        version: record?.catalog ? formatVersion(record.catalog.version) : null,
        gitVersion: record?.catalog?.gitVersion ?? null,
        health: members.includes(node) ? healthOf(node) : 'replaced',
        sidecar: sidecarOf(node),
        address: record ? formatHostPort(record.address) : null,
        updateRouting: report?.updateRouting ?? null,
        unavailableWhileDown: unavailableWithout(id, nodes, all),
      };
    }),
    partlyServed: partlyServed(members),
    storageVersions: { unknown, disagreeing: disagreements(items, nodes) },
  };
}

/** `expected` is how many apiservers the operator says there should be. Leases alone can't tell lost from replaced. */
export function unreplaced(nodes: readonly NodeStatus[], expected: number | undefined): readonly NodeStatus[] {
  const running = runningNodes(nodes);
  return expected !== undefined && running.length >= expected ? running : nodes;
}

function runningNodes(nodes: readonly NodeStatus[]): NodeStatus[] {
  const inUse = nodes.flatMap(({ report }) => report?.servers ?? []).filter(({ healthy }) => healthy);
  return nodes.filter(({ id, running, report }) => running || report || inUse.some((server) => server.id === id));
}

function healthOf(node: NodeStatus): ServerStatus['health'] {
  const own = ownPeerStatus(node);
  if (own && !own.healthy) return own.running ? 'unready' : 'down';
  if (!node.running) return 'silent';
  return own ? 'healthy' : 'running';
}

export function sidecarOf({ record, garbled, report }: NodeStatus): ServerStatus['sidecar'] {
  if (garbled !== undefined) return 'garbled';
  if (!record) return 'none';
  if (!report) return 'silent';
  return report.notReadyReason === undefined ? 'ready' : 'unready';
}

/** Its own faults; failing those, what only other sidecars can see. */
function problemsOf(node: NodeStatus, nodes: readonly NodeStatus[]): string[] {
  const own = [apiserverProblem(node), sidecarProblem(node)].filter((problem) => problem !== undefined);
  const problems = own.length > 0 ? own : nodes.flatMap((observer) => peerProblem(observer, node) ?? []);
  return problems.map((problem) => `${node.hostname}: ${problem}`);
}

function apiserverProblem(node: NodeStatus): string | undefined {
  const health = healthOf(node);
  if (health === 'down') return 'the apiserver is down';
  if (health === 'unready') return "the apiserver isn't ready";
  if (health !== 'silent') return undefined;
  if (node.identity) return `the apiserver was not seen to renew its Lease, ${node.id}`;
  if (!node.report) return 'the apiserver has no Lease';
  return "no apiserver's Lease goes with this hostname: check the sidecar's --hostname-override";
}

function sidecarProblem(node: NodeStatus): string | undefined {
  const lease = sidecarLeaseName(node.id);
  switch (sidecarOf(node)) {
    case 'none':
      return 'it has no sidecar, so its clients are not protected';
    case 'garbled':
      return `the sidecar's Lease, ${lease}, is garbled: ${node.garbled}`;
    case 'silent':
      return `the sidecar was not seen to renew its Lease, ${lease}`;
    case 'unready':
      return `the sidecar isn't ready: ${node.report?.notReadyReason}`;
    case 'ready':
      return ownPeerStatus(node) ? undefined : "the sidecar's report leaves out its own apiserver";
  }
}

/** A server that one sidecar can't use is no fallback for that sidecar's clients. */
function peerProblem({ hostname, report }: NodeStatus, { id }: NodeStatus): string | undefined {
  if (!report) return undefined;
  const peerStatus = report.servers.find((server) => server.id === id);
  if (!peerStatus?.healthy) return `the sidecar of ${hostname} doesn't see it as healthy`;
  if (!peerStatus.acceptsFrontProxy) return `it doesn't accept the front-proxy pair of the sidecar of ${hostname}`;
  return undefined;
}
