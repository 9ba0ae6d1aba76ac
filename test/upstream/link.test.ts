import { once } from 'node:events';
import { createServer } from 'node:net';
import t from 'tap';
import { Link } from '../../src/upstream/link.ts';

/** The codes that the health check and a waiting request get, from a server that does `drop` at the TLS hello. */
async function codesAfter(drop: 'resetAndDestroy' | 'end', sharesPort: boolean) {
  const server = createServer((socket) => socket.on('error', () => {}).once('data', () => socket[drop]()));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const address = { host: '127.0.0.1', port: (server.address() as any).port };
  const codes: string[] = [];
  const events = { onSocket() {}, onConnectError: ({ code }: any) => codes.push(code) };
  const link = new Link({ address, serverName: 'apiserver', authorities: [] as any, sharesPort }, undefined, events);
  await link.pool.request({ method: 'GET', path: '/readyz' }).catch(({ code }) => codes.push(code));
  link.close();
  server.close();
  return codes;
}

t.test('on a shared port, a reset handshake is a refused connection', async (t) => {
  t.strictSame(await codesAfter('resetAndDestroy', true), ['ECONNREFUSED', 'ECONNREFUSED']);
  t.strictSame(await codesAfter('end', true), ['ECONNRESET', 'ECONNRESET'], 'an orderly close is not');
  t.strictSame(await codesAfter('resetAndDestroy', false), ['ECONNRESET', 'ECONNRESET'], 'nor is a reset elsewhere');
});
