// What a client or an auditor sees of the port itself, directly and through the sidecar.
import { once } from 'node:events';
import { connect, getCiphers } from 'node:tls';
import t from 'tap';
import { eventually, NEW_SERVER, startCluster } from '../../testing/index.ts';

const cluster = await startCluster(t, { servers: [NEW_SERVER], audit: true });
const [a] = cluster.nodes;
const CURVES = ['X25519MLKEM768', 'SecP256r1MLKEM768', 'X25519', 'X448', 'P-256', 'P-384', 'P-521', 'ffdhe2048'];

/** The suite that is agreed on, if any. */
async function handshake({ host, port }, options) {
  try {
    const socket = connect({ host, port, ca: cluster.site.ca.cert, ...options });
    await once(socket, 'secureConnect');
    const { name } = socket.getCipher();
    socket.destroy();
    return name;
  } catch {
    return undefined;
  }
}

async function accepted(endpoint, names, optionsFor) {
  const results = await Promise.all(names.map((name) => handshake(endpoint, optionsFor(name))));
  return names.filter((_, i) => results[i]);
}

const curvesOf = (endpoint) => accepted(endpoint, CURVES, (ecdhCurve) => ({ ecdhCurve }));

t.test("with no TLS flags, the suites and curves are the apiserver's", async (t) => {
  const names = getCiphers().map((name) => name.toUpperCase());
  const offer = (name) =>
    name.startsWith('TLS_') ? { ciphers: name } : { ciphers: `${name}:@SECLEVEL=0`, maxVersion: 'TLSv1.2' };
  const suites = await accepted(a.direct, names, offer);
  t.ok(suites.includes('ECDHE-ECDSA-AES128-GCM-SHA256') && names.includes('ECDHE-ECDSA-AES128-SHA256'));
  t.same(await accepted(a.uvip, names, offer), suites);
  t.same(await curvesOf(a.uvip), await curvesOf(a.direct));
});

t.test('plain HTTP gets a 400 that says to use HTTPS', async (t) => {
  for (const { host, port } of [a.direct, a.uvip]) {
    const response = await fetch(`http://${host}:${port}/version`);
    t.match([response.status, await response.text()], [400, /HTTPS/]);
  }
});

t.test('the audit log starts with the same addresses', async (t) => {
  async function sourceIPs(endpoint, headers) {
    const auditId = (await endpoint.request('/api', { headers })).headers['audit-id'];
    return (await eventually('the event', () => a.apiserver.auditEvents().find(({ auditID }) => auditID === auditId)))
      .sourceIPs;
  }
  for (const headers of [
    { 'x-real-ip': '192.0.2.1' },
    { 'x-real-ip': '2001:db8::1' },
    { 'x-real-ip': '192.0.2.1, 192.0.2.2' },
    { 'x-real-ip': '192.0.2.1', 'x-forwarded-for': '192.0.2.11' },
    { 'x-real-ip': '192.0.2.1', 'x-forwarded-for': '192.0.2.1, 192.0.2.2' },
  ]) {
    // The sidecar and this test both connect from 127.0.0.1, which the apiserver lists once.
    t.same(await sourceIPs(a.uvip, headers), await sourceIPs(a.direct, headers), JSON.stringify(headers));
  }
});

t.test('a certificate that is about to expire shows in the same bucket as directly', async (t) => {
  const as = await cluster.site.ca.issue({ user: 'soon', notAfter: new Date(Date.now() + 45 * 60_000) });
  const buckets = (text, prefix) =>
    ['1800', '3600'].map(
      (le) =>
        new RegExp(`^${prefix}_client_certificate_expiration_seconds_bucket{le="${le}"} (\\d+)`, 'm').exec(text)?.[1],
    );
  for (const endpoint of [a.direct, a.uvip]) await endpoint.request('/api', { as });
  t.same(buckets((await a.direct.request('/metrics')).text, 'apiserver'), ['0', '1']);
  t.same(buckets((await a.sidecar.admin('/metrics')).text, 'uvip'), ['0', '1']);
});

t.test('--tls-curve-preferences leaves only those', async (t) => {
  await a.sidecar.restart({ flags: ['--tls-curve-preferences=23,4588'] });
  t.same(await curvesOf(a.uvip), ['X25519MLKEM768', 'P-256']);
});
