// What kubelets tell the API, without any container: Nodes are ready, bound pods run, and deleted pods go.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Endpoint } from '../clients/endpoint.ts';

const NODE_LEASES = '/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases';
const RENEWAL_MS = 10_000;
const POLL_MS = 200;
const STRATEGIC = { 'content-type': 'application/strategic-merge-patch+json' };

/** Enough for the scheduler, and for a minute or so: without renewals the node controller then finds it lost. */
export async function registerNode(api: Endpoint, name: string): Promise<void> {
  const capacity = { cpu: '64', memory: '256Gi', pods: '110' };
  const conditions = [{ type: 'Ready', status: 'True', lastHeartbeatTime: new Date().toISOString() }];
  await api.create('/api/v1/nodes', { metadata: { name }, status: { capacity, allocatable: capacity, conditions } });
  await api.create(NODE_LEASES, { metadata: { name }, spec: { holderIdentity: name, leaseDurationSeconds: 40 } });
}

/** Registers the Nodes, and plays their kubelets for as long as `use` takes. */
export async function withKubelets<T>(api: Endpoint, nodes: string[], use: () => Promise<T>): Promise<T> {
  await Promise.all(nodes.map((name) => registerNode(api, name)));
  const done = new AbortController();
  let addresses = 0;

  function renew(name: string) {
    return api.patch(`${NODE_LEASES}/${name}`, { spec: { renewTime: new Date().toISOString().replace('Z', '000Z') } });
  }

  // A pod may be gone by now, and any other failure is made good in the next round.
  async function syncPod({ metadata, status }: any) {
    const path = `/api/v1/namespaces/${metadata.namespace}/pods/${metadata.name}`;
    if (metadata.deletionTimestamp) {
      await api.request(`${path}?gracePeriodSeconds=0`, { method: 'DELETE' });
    } else if (status.phase === 'Pending') {
      const podIP = `10.244.${++addresses >> 8}.${addresses & 255}`;
      const conditions = [{ type: 'Ready', status: 'True', lastTransitionTime: new Date().toISOString() }];
      const body = { status: { phase: 'Running', podIP, conditions } };
      await api.request(`${path}/status`, { method: 'PATCH', headers: STRATEGIC, body });
    }
  }

  async function play() {
    let renewedAt = -Infinity;
    while (!done.signal.aborted) {
      if (performance.now() - renewedAt > RENEWAL_MS) {
        renewedAt = performance.now();
        await Promise.all(nodes.map(renew));
      }
      const { items } = await api.get('/api/v1/pods?fieldSelector=spec.nodeName!=');
      for (const pod of items) await syncPod(pod);
      await sleep(POLL_MS);
    }
  }

  const [result] = await Promise.all([use().finally(() => done.abort()), play()]);
  return result;
}
