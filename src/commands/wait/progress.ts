/** How far the cluster has got with a CRD, as an operator can read it from the API. */
import type { V1CustomResourceDefinition } from '@kubernetes/client-node';
import type { ApiserverIdentity, SidecarRecord } from '../../cluster/leases/format.ts';
import { LeaseLiveness } from '../../cluster/leases/liveness.ts';
import { parseReply, type KubeClient } from '../../kube/client.ts';
import { STORAGE_VERSIONS_PATH, type StorageVersion } from '../../kube/storage-version.ts';
import { listLeases } from '../../cluster/leases/list.ts';
import { CRDS_PATH, projectCrd, type Crd } from '../../crd/crd.ts';
import {
  encodingVersion,
  publishedBy,
  STORAGE_VERSION_API,
  storageVersionName,
} from '../../crd/storageversion/format.ts';

export interface Snapshot {
  readonly crd: Crd;
  readonly apiIsOn: boolean;
  readonly object: StorageVersion | undefined;
  readonly identities: readonly ApiserverIdentity[];
  readonly sidecars: readonly SidecarRecord[];
}

export interface Progress {
  /** The hostnames of the apiservers that have published the current generation. */
  readonly current: string[];
  /** A line for each one that may be running, and hasn't. */
  readonly behind: string[];
  /** The hostnames of those that haven't, but are down. */
  readonly down: string[];
}

export async function readSnapshot(client: KubeClient, name: string, signal: AbortSignal): Promise<Snapshot> {
  const crd = projectCrd(await client.json<V1CustomResourceDefinition>({ path: `${CRDS_PATH}/${name}`, signal }));
  const { identities, sidecars } = await listLeases(client, signal);

  const request = { path: `${STORAGE_VERSIONS_PATH}/${storageVersionName(crd)}`, signal };
  const reply = await client.send(request);
  const object = reply.status === 404 ? undefined : parseReply<StorageVersion>(request, reply);
  // Only an API that is served names the object that it lacks.
  const apiIsOn = object !== undefined || reply.body.includes(`"name":"${storageVersionName(crd)}"`);
  return { crd, apiIsOn, object, identities, sidecars };
}

/**
 * Judges snapshots one after another. A server is down only once it has been seen not to renew its Lease: by the time
 * in the Lease, one with a slow clock would look dead, and a migration would start without it.
 */
export class ProgressTracker {
  readonly #servers = new Map<string, { hostname: string; liveness: LeaseLiveness }>();

  judge(snapshot: Snapshot, now: number): Progress {
    // A server whose identity Lease has just been deleted is still known from its sidecar's.
    for (const { id, hostname } of [...snapshot.sidecars, ...snapshot.identities]) {
      const liveness = this.#servers.get(id)?.liveness ?? new LeaseLiveness();
      liveness.observe(snapshot.identities.find((identity) => identity.id === id)?.renewTime, now);
      this.#servers.set(id, { hostname, liveness });
    }

    const progress: Progress = { current: [], behind: [], down: [] };
    for (const [id, { hostname, liveness }] of this.#servers) {
      const lag = describeLag(snapshot, id);
      if (lag === undefined) progress.current.push(hostname || id);
      else if (liveness.mayBeRunning(now)) progress.behind.push(`${hostname || id}: ${lag}`);
      else progress.down.push(hostname || id);
    }
    for (const list of [progress.current, progress.behind, progress.down]) list.sort();
    return progress;
  }
}

function describeLag({ crd, object, sidecars }: Snapshot, id: string): string | undefined {
  const published = publishedBy(object, crd, id);
  if (published?.generation === crd.generation && published.encodingVersion === encodingVersion(crd)) return undefined;
  const sidecar = sidecars.find((record) => record.id === id);
  if (sidecar === undefined) return 'has no sidecar';
  if (sidecar.catalog?.keys.has(STORAGE_VERSION_API) === false) return 'its StorageVersion API is off';
  if (published === undefined) return 'has published nothing for this CRD';
  return `has published generation ${published.generation} (${published.encodingVersion})`;
}
