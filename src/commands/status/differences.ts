/** Where the apiservers differ: in what they serve, and in how they store it. */
import { Refusal } from '../../kube/status.ts';
import { belongsToCrd, type StorageVersion } from '../../kube/storage-version.ts';
import { ask, without, type Standpoint } from './sidecar-views.ts';
import type { Finding } from './node-status.ts';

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
export function partlyServed(findings: readonly Finding[]): PartlyServed[] {
  const known = findings.filter(({ record }) => record?.catalog);
  const servedBy = (key: string) =>
    known.filter(({ record }) => record?.catalog?.keys.has(key)).map(({ hostname }) => hostname);
  const followsParent = (key: string) =>
    parentOf(key) !== key && String(servedBy(parentOf(key))) === String(servedBy(key));
  return builtInKeys(known)
    .filter((key) => servedBy(key).length < known.length && !followsParent(key))
    .map((key) => ({ resource: displayName(key), servedBy: servedBy(key) }));
}

/** The built-in resources that some sidecar would refuse with this server down. */
export function unavailableWithout(id: string, findings: readonly Finding[], all: readonly Standpoint[]): string[] {
  const after = all.map((standpoint) => without(standpoint, id));
  const isRefused = (key: string) =>
    after.some((standpoint) => ask(standpoint, { method: 'GET', target: pathOf(key) }) instanceof Refusal);
  const refused = new Set(builtInKeys(findings).filter(isRefused));
  return [...refused].filter((key) => parentOf(key) === key || !refused.has(parentOf(key))).map(displayName);
}

export function disagreements(objects: readonly StorageVersion[], findings: readonly Finding[]): Disagreement[] {
  const hostnames = new Map(findings.map(({ id, hostname }) => [id, hostname]));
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

function builtInKeys(findings: readonly Finding[]): string[] {
  return [...new Set(findings.flatMap(({ record }) => [...(record?.catalog?.keys ?? [])]))].sort();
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
