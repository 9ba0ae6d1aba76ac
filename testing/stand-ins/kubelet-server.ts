// A stand-in kubelet, to which real apiservers pass exec and logs.
import { once } from 'node:events';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { createServer } from 'node:https';
import type { AddressInfo } from 'node:net';
import type { Duplex } from 'node:stream';
import type { Test } from 'tap';
import type { Cluster } from '../index.ts';

export const POD = '/api/v1/namespaces/default/pods/shell';
export const EXEC = `${POD}/exec?command=sh&stdin=true&stdout=true`;
export const LOGS = `${POD}/log?follow=true`;

export async function startKubelet(t: Test, { site, nodes }: Cluster) {
  const address = site.newAddress();
  const server = createServer({ ...(await site.ca.issue({ user: 'kubelet', hosts: [address] })), requestTimeout: 0 });
  const kubelet = {
    onLogs: (response: ServerResponse): unknown => response.end(),
    /** Agrees to the next upgrade. */
    async accept() {
      const [request, socket] = (await once(server, 'upgrade')) as [IncomingMessage, Duplex];
      const lines = ['Connection: Upgrade', `Upgrade: ${request.headers.upgrade}`, 'X-Line: one', 'X-Line: two'];
      socket.on('error', () => {}).write(`HTTP/1.1 101 Switching Protocols\r\n${lines.join('\r\n')}\r\n\r\n`);
      return { request, socket };
    },
  };
  server.on('request', (_request, response) => kubelet.onLogs(response));
  await once(server.listen(0, address), 'listening');
  t.teardown(() => server.close().closeAllConnections());

  const { direct } = nodes[0];
  const status = {
    addresses: [{ type: 'InternalIP', address }],
    daemonEndpoints: { kubeletEndpoint: { Port: (server.address() as AddressInfo).port } },
  };
  await direct.create('/api/v1/nodes', { metadata: { name: 'worker' }, status });
  const spec = { nodeName: 'worker', containers: [{ name: 'shell', image: 'none' }] };
  await direct.create('/api/v1/namespaces/default/pods', { metadata: { name: 'shell' }, spec });
  return kubelet;
}
