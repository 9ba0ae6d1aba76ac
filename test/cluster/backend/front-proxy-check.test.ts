// A real apiserver doesn't show which front-proxy certificate a request came with, so this server does.
import { once } from 'node:events';
import { createServer } from 'node:https';
import type { TLSSocket } from 'node:tls';
import { pino } from 'pino';
import t from 'tap';
import { eventually } from '../../../testing/eventually.ts';
import { createAuthority } from '../../../testing/control-plane/pki.ts';
import { FrontProxyCheck } from '../../../src/cluster/backend/front-proxy-check.ts';
import { parseCertificates, parseKeyPair } from '../../../src/credentials/pem.ts';
import { headerRules } from '../../../src/identity/header-rules.ts';
import { createClient } from '../../../src/kube/client.ts';
import { Upstream } from '../../../src/upstream/upstream.ts';

const HOST = '127.0.0.1';
const ca = await createAuthority('ca');
const pem = (text: string) => ({ text, source: 'test' });
const pairFor = (user: string) => ca.issue({ user }).then(({ cert, key }) => parseKeyPair(pem(cert), pem(key)));

t.test('a rotated front-proxy pair is presented once the server accepts it, and not before', async (t) => {
  const tls = { ...(await ca.issue({ user: 'server', hosts: [HOST] })), ca: ca.cert, requestCert: true };
  const server = createServer(tls, ({ socket, headersDistinct }, response) => {
    const proxy = (socket as TLSSocket).getPeerCertificate().subject.CN;
    const userInfo = { username: headersDistinct['x-remote-user']?.[0], groups: headersDistinct['x-remote-group'] };
    response.writeHead(proxy === 'rejected' ? 401 : 200).end(JSON.stringify({ proxy, status: { userInfo } }));
  });
  await once(server.listen(0, HOST), 'listening');
  const address = { host: HOST, port: server.address().port };
  const proxyPair = { current: await pairFor('first') };
  const upstream = new Upstream(
    { address, serverName: HOST, authorities: parseCertificates(pem(ca.cert)) },
    { own: undefined, proxy: proxyPair.current },
    { onConnectError() {}, onHangUp() {} },
  );
  const clientOn = (link) => createClient(() => ({ dispatcher: link.pool, headers: [] }));
  const rules = () => headerRules({ username: [], uid: [], group: [], extraPrefix: [], allowedNames: [] });
  let checks = 0;
  const log = pino({ enabled: false });
  const onChange = () => checks++;
  const check = new FrontProxyCheck({
    upstream,
    credentials: { proxyPair },
    rules,
    clientOn,
    canAsk: () => true,
    inOutage: () => false,
    log,
    onChange,
  });
  const stop = new AbortController();
  void check.run(stop.signal);
  t.teardown(() => {
    stop.abort();
    upstream.close();
    server.close().closeAllConnections();
  });

  for (const [rotatedTo, presented] of [
    ['rejected', 'first'],
    ['second', 'second'],
  ]) {
    proxyPair.current = await pairFor(rotatedTo);
    // A check that is under way may have begun with the earlier pair.
    const before = checks;
    await eventually('two checks', () => (check.recheck(), checks >= before + 2), { interval: 10 });
    t.match(await clientOn(upstream.vouching).json({ path: '/' }), { proxy: presented }, rotatedTo);
    t.ok(check.current);
  }
});
