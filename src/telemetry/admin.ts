import { createServer, type Server } from 'node:http';
import type { Registry } from 'prom-client';
import { errorMessage } from '../runtime/log.ts';

const TEXT = 'text/plain; charset=utf-8';

export function createAdminServer(registry: Registry, notReadyReason: () => string | undefined): Server {
  async function answer(path: string | undefined): Promise<[status: number, type: string, body: string]> {
    if (path === '/metrics') return [200, registry.contentType, await registry.metrics()];
    if (path === '/livez') return [200, TEXT, 'ok\n'];
    if (path !== '/readyz') return [404, TEXT, 'not found: try /metrics, /livez or /readyz\n'];
    const reason = notReadyReason();
    return reason === undefined ? [200, TEXT, 'ok\n'] : [503, TEXT, `not ready: ${reason}\n`];
  }

  return createServer({ requireHostHeader: false }, (request, response) => {
    void answer(request.url?.split('?')[0])
      .catch((error: unknown) => [500, TEXT, `${errorMessage(error)}\n`] as const)
      .then(([status, type, body]) => response.writeHead(status, { 'content-type': type }).end(body));
  });
}
