/** Where the apiservers differ: in what they serve, and in how they store it. */
import { Refusal } from '../../kube/status.ts';
import { belongsToCrd, type StorageVersion } from '../../kube/storage-version.ts';
import { ask, without, type SidecarView } from './sidecar-views.ts';
import type { NodeStatus } from './node-status.ts';

export interface PartlyServed {
  /** Such as `apps/v1/deployments` or `v1/pods/resize`. */
  readonly resource: string;
  readonly servedBy: readonly string[];
}

export interface Disagreement {
  /** The StorageVersion's name. */
  readonly name: string;
  readonly crd: boolean;
  readonly encodings: readonly { readonly hostname: string; readonly version: string }[];
}

/** Among the servers whose resources are known. A subresource is listed only if it differs from its resource. */
export function partlyServed(nodes: readonly NodeStatus[]): PartlyServed[] {
  const known = nodes.filter(({ record }) => record?.catalog);
  const servedBy = (key: string) =>
    known.filter(({ record }) => record?.catalog?.keys.has(key)).map(({ hostname }) => hostname);
  const followsParent = (key: string) =>
    parentOf(key) !== key && String(servedBy(parentOf(key))) === String(servedBy(key));
  return builtInKeys(known)
    .filter((key) => servedBy(key).length < known.length && !followsParent(key))
    .map((key) => ({ resource: displayName(key), servedBy: servedBy(key) }));
}

/** The built-in resources that some sidecar would refuse with this server down. */
export function unavailableWithout(id: string, nodes: readonly NodeStatus[], all: readonly SidecarView[]): string[] {
  const after = all.map((sidecarView) => without(sidecarView, id));
  const isRefused = (key: string) =>
    after.some((sidecarView) => ask(sidecarView, { method: 'GET', target: pathOf(key) }) instanceof Refusal);
  const refused = new Set(builtInKeys(nodes).filter(isRefused));
  return [...refused].filter((key) => parentOf(key) === key || !refused.has(parentOf(key))).map(displayName);
}

export function disagreements(objects: readonly StorageVersion[], nodes: readonly NodeStatus[]): Disagreement[] {
  const hostnames = new Map(nodes.map(({ id, hostname }) => [id, hostname]));
  return objects
    .map((object) => ({
      name: object.metadata.name ?? '',
      crd: belongsToCrd(object),
      encodings: (object.status?.storageVersions ?? [])
        .map(({ apiServerID: id, encodingVersion }) => ({
          hostname: hostnames.get(id) ?? id,
          version: encodingVersion,
        }))
        .sort((a, b) => a.hostname.localeCompare(b.hostname, 'en', { numeric: true })),
    }))
    .filter(({ encodings }) => new Set(encodings.map(({ version }) => version)).size > 1);
}

function builtInKeys(nodes: readonly NodeStatus[]): string[] {
  return [...new Set(nodes.flatMap(({ record }) => [...(record?.catalog?.keys ?? [])]))].sort();
}

function parentOf(key: string): string {
  return key.split('/').slice(0, 3).join('/');
}

function displayName(key: string): string {
  return key.replace(/^\//, '');
}

function pathOf(key: string): string {
  const [group, version, resource, subresource] = key.split('/');
  const object = `${group ? `/apis/${group}` : '/api'}/${version}/${resource}/name`;
  return subresource ? `${object}/${subresource}` : object;
}
