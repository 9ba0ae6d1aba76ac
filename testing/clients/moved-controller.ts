// A real kube-controller-manager that learns the APIs from one server and is then moved to another, as happens when
// a balancer takes a server out of service.
import { once } from 'node:events';
import { connect, createServer, type Socket } from 'node:net';
import { pipeline } from 'node:stream';
import type { Cluster } from '../control-plane/cluster.ts';
import type { Endpoint } from './endpoint.ts';
import { eventually } from '../eventually.ts';
import { SKEW } from '../fixtures/skewed-servers.ts';

const CONFIG_MAPS = '/api/v1/namespaces/default/configmaps';

async function startBalancer(front: Endpoint, first: Endpoint) {
  let backend = first;
  const clients = new Set<Socket>();
  const server = createServer((client) => {
    clients.add(client);
    pipeline(client, connect(backend.port, backend.host), client, () => clients.delete(client));
  });
  await once(server.listen(front.port, front.host), 'listening');
  const dropConnections = () => clients.forEach((client) => client.destroy());
  return {
    moveTo(next: Endpoint) {
      backend = next;
      dropConnections();
    },
    async close() {
      dropConnections();
      await once(server.close(), 'close');
    },
  };
}

function ownedConfigMap(name: string, owner: { name: string; uid: string }, labels = {}) {
  const { apiVersion, kind } = SKEW.deviceClasses;
  return { metadata: { name, labels, ownerReferences: [{ apiVersion, kind, name: owner.name, uid: owner.uid }] } };
}

/** Returns once the garbage collector has looked up a DeviceClass, and got through the work it had before. */
async function garbageCollected(api: Endpoint): Promise<void> {
  const name = `orphan-${crypto.randomUUID()}`;
  await api.create(CONFIG_MAPS, ownedConfigMap(name, { name, uid: crypto.randomUUID() }));
  const isGone = async () => (await api.request(`${CONFIG_MAPS}/${name}`)).status === 404;
  await eventually('a true orphan to be collected', isGone);
}

/** Starts the controller manager on `from`, which serves DeviceClasses, moves it to `to`, and then runs `use`. */
export async function withMovedController<T>(cluster: Cluster, from: Endpoint, to: Endpoint, use: () => Promise<T>) {
  const balancer = await startBalancer(cluster.balancer, from);
  // With one worker the garbage collector takes its work in order, which `garbageCollected` relies on.
  const flags = ['--concurrent-gc-syncs=1', '--kube-api-qps=500', '--kube-api-burst=500'];
  const controller = cluster.runControllerManager(cluster.balancer, { flags });
  try {
    await garbageCollected(from);
    balancer.moveTo(to);
    return await use();
  } finally {
    await controller.stop();
    await balancer.close();
  }
}

/** Makes DeviceClasses that each own a ConfigMap, lets the garbage collector see them, and counts the ConfigMaps left. */
export async function survivingDependents(api: Endpoint, batch: string, count: number): Promise<number> {
  for (let index = 0; index < count; index++) {
    const name = `${batch}-${index}`;
    const owner = await api.create(SKEW.deviceClasses.path, SKEW.deviceClasses.object(name));
    await api.create(CONFIG_MAPS, ownedConfigMap(name, owner.metadata, { batch }));
  }
  // A dependent is queued only after its owner has been looked up, so it takes two rounds to be sure.
  await garbageCollected(api);
  await garbageCollected(api);
  const { items } = await api.get(`${CONFIG_MAPS}?labelSelector=batch=${batch}`);
  return items.length;
}
