import { once } from 'node:events';
import { connect, createServer, type Socket } from 'node:net';
import { pipeline } from 'node:stream';
import type { Test } from 'tap';
import type { Endpoint } from '../index.ts';

/** Gives each connection to the first backend that is ready, as a balancer with health checks would. */
export async function startTcpBalancer(t: Test, front: Endpoint, backends: Endpoint[]): Promise<void> {
  const clients = new Set<Socket>();
  const isReady = (backend: Endpoint) =>
    backend.get('/readyz').then(
      () => true,
      () => false,
    );
  const server = createServer(async (client) => {
    clients.add(client.on('error', () => {}));
    const backend = backends[(await Promise.all(backends.map(isReady))).indexOf(true)];
    if (backend) pipeline(client, connect(backend.port, backend.host), client, () => clients.delete(client));
    else client.destroy();
  });
  await once(server.listen(front.port, front.host), 'listening');
  t.teardown(() => {
    for (const client of clients) client.destroy();
    server.close();
  });
}
