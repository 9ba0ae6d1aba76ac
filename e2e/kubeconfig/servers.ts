// What a kubeconfig can point at. The apiserver's stand-in answers with all that it saw of the caller.
import { once } from 'node:events';
import { createServer as createHttpServer } from 'node:http';
import { createServer as createHttpsServer } from 'node:https';
import { connect, createServer } from 'node:net';
import { text } from 'node:stream/consumers';
import t from 'tap';
import { createAuthority } from '../../testing/index.ts';

export const HOST = '127.0.0.1';
/** Only the proxies here know this name. */
export const PROXIED_NAME = 'apiserver.invalid';
export const root = await createAuthority('root');
export const ca = await root.intermediate('cluster');
const tls = { ...(await ca.issue({ user: 'server', hosts: [HOST, 'kubernetes', PROXIED_NAME] })), ca: root.cert };

async function listen(server): Promise<number> {
  await once(server.listen(0, HOST).unref(), 'listening');
  t.teardown(() => void server.close().closeAllConnections?.());
  return server.address().port;
}

/** Which proxy each local port belongs to. */
const tunnels = new Map<number, string>();
export const seen: any[] = [];

function describeCaller({ url, headersDistinct, socket }, response) {
  const utf8 = (values) => values.map((value) => Buffer.from(value, 'latin1').toString());
  const impersonation = Object.entries(headersDistinct)
    .filter(([name]) => name.startsWith('impersonate-'))
    .map(([name, values]) => [decodeURIComponent(name.slice('impersonate-'.length)), utf8(values)]);
  const caller = {
    path: url.split('?')[0],
    secure: socket.encrypted === true,
    authorization: headersDistinct.authorization?.join() ?? null,
    certificate: socket.getPeerCertificate?.().subject?.CN ?? null,
    serverName: socket.servername || null,
    as: Object.fromEntries(impersonation),
    proxy: tunnels.get(socket.remotePort) ?? null,
  };
  seen.push(caller);
  const refused = caller.authorization?.includes('revoked') || caller.path.startsWith('/api');
  response.writeHead(refused ? 401 : 200, { 'content-type': 'application/json' }).end(JSON.stringify(caller));
}

export const PORT = await listen(
  createHttpsServer({ ...tls, requestCert: true, rejectUnauthorized: false }, describeCaller),
);
export const PLAIN_PORT = await listen(createHttpServer(describeCaller));

/** Whatever the client asked for, a tunnel leads to the stand-in. */
function tunnel(client, name: string, greeting) {
  const server = connect(PORT, HOST, () => {
    tunnels.set(server.localPort, name);
    client.write(greeting);
    client.pipe(server).pipe(client);
  });
  const port = once(server, 'connect').then(() => server.localPort);
  server.on('close', async () => tunnels.delete(await port));
  for (const end of [client, server]) end.unref().on('error', () => (client.destroy(), server.destroy()));
}

function connectProxy(server, name: string) {
  return server.on('connect', ({ url, headers }, client) => {
    const login = atob(headers['proxy-authorization']?.slice('Basic '.length) ?? '');
    tunnel(client, `${name} ${url.replace(/:\d+$/, '')} ${login}`.trim(), 'HTTP/1.1 200 OK\r\n\r\n');
  });
}

const socks = createServer((client) => {
  client.once('data', () => {
    client.write(Uint8Array.of(5, 0));
    client.once('data', () => tunnel(client, 'socks5', Uint8Array.of(5, 0, 0, 1, 0, 0, 0, 0, 0, 0)));
  });
});

export const PROXIES = {
  http: `${HOST}:${await listen(connectProxy(createHttpServer(), 'http'))}`,
  https: `${HOST}:${await listen(connectProxy(createHttpsServer(tls), 'https'))}`,
  socks5: `${HOST}:${await listen(socks)}`,
};

export function idToken(subject: string, exp: number): string {
  return `e30.${Buffer.from(JSON.stringify({ sub: subject, exp })).toString('base64url')}.signature`;
}
export const FAR_FUTURE = 4_000_000_000;

/** The client `basic` must send its secret in a header, and any other in the form. */
const issuer = createHttpsServer(tls, async (request, response) => {
  const send = (status, body) =>
    response.writeHead(status, { 'content-type': 'application/json' }).end(JSON.stringify(body));
  if (request.url === '/.well-known/openid-configuration') return send(200, { token_endpoint: `${ISSUER}/token` });
  const form = new URLSearchParams(await text(request));
  const isKnown =
    request.headers.authorization === `Basic ${btoa('basic:secret')}` || form.get('client_secret') === 'secret';
  if (!isKnown || form.get('refresh_token') !== 'first') return send(400, { error: 'invalid_grant' });
  return send(200, { access_token: 'unused', id_token: idToken('refreshed', FAR_FUTURE), refresh_token: 'second' });
});
export const ISSUER = `https://${HOST}:${await listen(issuer)}`;
