import { readFileSync } from 'node:fs';
import * as https from 'node:https';
import { text } from 'node:stream/consumers';
import { connect } from 'node:tls';
import { once } from 'node:events';
import t, { type Test } from 'tap';
import { createAuthority, eventually, NEW, OLD, startCluster, type RequestOptions } from '../../testing/index.ts';
import { checkSidecars } from '../../testing/control-plane/check-sidecars.ts';
import { HOP, throughUvip, whoAmI } from '../../testing/clients/self-review.ts';

const UID_OID = '1.3.6.1.4.1.57683.2';
const MASTERS = 'system:masters';
const bytes = (text: string) => Buffer.from(text).toString('latin1');
const LARGE_TOKEN = 'L'.repeat(60_000);
const HUGE_TOKEN = 'H'.repeat(900_000);

const secondCa = await createAuthority('second');
const stranger = await createAuthority('kubernetes');
// The sidecars have no flags for these headers, so they must learn of them from the apiservers.
const flags = [
  '--requestheader-username-headers=X-Auth-Who,X-Remote-User',
  '--requestheader-uid-headers=X-Remote-Uid,X-Auth-Id',
  '--requestheader-group-headers=X-Remote-Group,X-Auth-Team',
  '--requestheader-extra-headers-prefix=X-Remote-Extra-,X-Auth-More-',
];
const cluster = await startCluster(t, {
  servers: [OLD, NEW].map((version) => ({ version, flags })),
  audit: true,
  tokens: [
    { token: LARGE_TOKEN, user: 'large' },
    { token: HUGE_TOKEN, user: 'huge' },
  ],
  prepare: ({ site }) => site.write('ca.crt', `${secondCa.cert}# A bundle\n${readFileSync(site.files.ca, 'utf8')}`),
});
const [a, b] = cluster.nodes;
const { ca, frontProxyCa } = cluster.site;
const { admin, alice, adminToken, frontProxy } = cluster.users;
const bob = await ca.issue({ user: 'bob', groups: ['ops'] });
const untrusted = await stranger.issue({ user: 'admin', groups: [MASTERS] });

const FORGED = {
  'X-Remote-User': 'root',
  'X-Remote-Uid': 'root',
  'X-Remote-Group': MASTERS,
  'X-Remote-Extra-Scopes': 'all',
  'X-Auth-Who': 'root',
  'X-Auth-Id': 'root',
  'X-Auth-Team': MASTERS,
  'X-Auth-More-Scopes': 'all',
  'X-Kubernetes-APIServer-Rerouted': 'false',
};

/** Each case gives the user or status that the apiserver itself answers with, and the request. */
type Cases = Record<string, [direct: string | number, RequestOptions]>;

async function compare(t: Test, cases: Cases, throughSidecars?: number): Promise<void> {
  const checks = Object.entries(cases).map(async ([name, [expected, options]]) => {
    const direct = await whoAmI(b.direct, options);
    t.equal(direct.username ?? direct, expected, `${name}, directly`);
    for (const [path, answer] of Object.entries(await throughUvip(a, b, options))) {
      t.strictSame(answer, throughSidecars ?? direct, `${name}, ${path}`);
    }
  });
  await Promise.all(checks);
}

t.test('the second path really makes a hop, with the client in one audit event', async (t) => {
  for (const as of [admin, adminToken]) {
    const headers = { ...HOP, 'x-forwarded-for': '192.0.2.7' };
    const answer = await a.uvip.request('/api/v1/namespaces/default', { as, headers });
    t.equal(await cluster.servedBy(answer), 'b');
    t.equal(answer.rawHeaders.filter((name) => name.toLowerCase() === 'audit-id').length, 1);
    const events = b.apiserver.auditEvents().filter(({ auditID }) => auditID === answer.headers['audit-id']);
    t.same(
      events.map(({ sourceIPs }) => sourceIPs.slice(0, 2)),
      [['192.0.2.7', '127.0.0.1']],
    );
  }
  const request = https.get(`${a.uvip.url}/version`, { ca: ca.cert, headers: HOP, localAddress: '127.0.0.77' });
  const [response] = await once(request, 'response');
  await cluster.servedBy(response.resume());
  const event = b.apiserver.auditEvents().find(({ auditID }) => auditID === response.headers['audit-id']);
  t.equal(event.sourceIPs[0], '127.0.0.77');
  request.destroy();
});

t.test('certificates', async (t) => {
  const odd = 'Zoë "Z" O\'Neil, 日本 + a=b\\c %41';
  const many = Array.from({ length: 300 }, (_, i) => `group-${i}`);
  const deep = await (await ca.intermediate('one')).intermediate('two');
  await compare(t, {
    plain: ['bob', { as: bob }],
    'odd names': [odd, { as: await ca.issue({ user: odd, groups: ['a,b', odd, 'a,b', '\u00a0x\u00a0'] }) }],
    '300 groups': ['many', { as: await ca.issue({ user: 'many', groups: many }) }],
    'two common names': ['last', { as: await ca.issue({ user: 'first', attributes: { CN: 'last' } }) }],
    'a UID': ['uid', { as: await ca.issue({ user: 'uid', attributes: { [UID_OID]: 'u-1' } }) }],
    intermediates: ['deep', { as: await deep.issue({ user: 'deep' }) }],
    'the other CA of the bundle': ['second', { as: await secondCa.issue({ user: 'second' }) }],
    'beside a token': ['bob', { as: { ...bob, ...adminToken } }],
    'beside a bad token': ['bob', { as: { ...bob, token: 'bad' } }],
  });
});

t.test('certificates that give no identity', async (t) => {
  const minute = (count: number) => new Date(Date.now() + count * 60_000);
  const leafOnly = await (await ca.intermediate('unsent')).issue({ user: 'x' });
  leafOnly.cert = leafOnly.cert.slice(0, leafOnly.cert.lastIndexOf('-----BEGIN'));
  await compare(t, {
    untrusted: [401, { as: untrusted }],
    'untrusted, with a token': ['alice', { as: { ...untrusted, ...alice } }],
    'untrusted, with an empty token': [401, { as: untrusted, headers: { authorization: 'Bearer' } }],
    'untrusted, with two spaces': [401, { as: untrusted, headers: { authorization: `Bearer  ${alice.token}` } }],
    'untrusted, with Basic': [401, { as: untrusted, headers: { authorization: 'Basic YTpi' } }],
    "untrusted, before a real CA's certificate": [401, { as: { ...untrusted, cert: untrusted.cert + ca.cert } }],
    expired: [401, { as: await ca.issue({ user: 'x', notAfter: minute(-1) }) }],
    'not valid yet': [401, { as: await ca.issue({ user: 'x', notBefore: minute(30) }) }],
    "a server's": [401, { as: await ca.issue({ user: 'x', usages: ['server'] }) }],
    nameless: [401, { as: await ca.issue({ groups: [MASTERS] }) }],
    'without its intermediate': [401, { as: leafOnly }],
  });
});

t.test("a subject that headers can't carry gets 401", async (t) => {
  const subjects = [{ user: ' x' }, { user: 'x', groups: [`${MASTERS} `] }, { user: 'x', groups: ['a\r\nb: c'] }];
  subjects.push({ user: 'x\0y' });
  const cases = await Promise.all(
    subjects.map(async (subject) => [JSON.stringify(subject), [subject.user, { as: await ca.issue(subject) }]]),
  );
  await compare(t, Object.fromEntries(cases), 401);
});

t.test('tokens', async (t) => {
  await compare(t, {
    plain: ['alice', { as: alice }],
    bad: [401, { as: { token: 'bad' } }],
    none: [403, { as: {} }],
    'lower case': ['alice', { as: {}, headers: { authorization: `bearer ${alice.token}` } }],
    '60 kB': ['large', { as: { token: LARGE_TOKEN } }],
  });
  t.match(await whoAmI(a.uvip, { as: { token: HUGE_TOKEN }, headers: HOP }), { username: 'huge' }, '900 kB, HTTP/1.1');
  const { stdout } = await a.uvip.kubectl(['auth', 'whoami', '-ojson'], { as: { token: LARGE_TOKEN } });
  t.match(stdout, '"username": "large"', 'from a Go client');
});

t.test('impersonation', async (t) => {
  const headers = {
    'Impersonate-User': bytes('Zoë, 日本'),
    'Impersonate-Uid': 'u-2',
    'Impersonate-Group': ['a,b', bytes('é'), ...Array.from({ length: 200 }, (_, i) => `g${i}`)],
    'Impersonate-Extra-Example.com%2fScopes': ['one', 'two, three'],
  };
  await compare(t, {
    'by certificate': ['Zoë, 日本', { as: admin, headers }],
    'by token': ['Zoë, 日本', { as: adminToken, headers }],
    'without the right': [403, { as: bob, headers }],
  });
  const named = { 'Impersonate-User': 'x', Connection: 'Impersonate-User, X-Remote-User, X-Remote-Group' };
  t.same(await whoAmI(b.uvip, { headers: named }), await whoAmI(b.direct, { headers: named }), 'named in Connection');
  const padded = { 'Impersonate-User': 'x', 'Impersonate-Group': ` ${MASTERS}` };
  t.equal(await whoAmI(b.uvip, { headers: padded, http2: true }), 401, 'outer spaces, which HTTP/1.1 would trim');
});

t.test('an outer front proxy', async (t) => {
  const headers = { 'X-Remote-User': 'carol', 'X-Remote-Group': ['a,b', 'c'], 'X-Remote-Extra-A%2fb': ['1', '2'] };
  await compare(t, {
    'the usual headers': ['carol', { as: frontProxy, headers }],
    'custom headers': ['root', { as: frontProxy, headers: { ...FORGED, 'X-Remote-User': 'second' } }],
    'beside a token': ['carol', { as: { ...frontProxy, ...adminToken }, headers }],
    'no user': [401, { as: frontProxy, headers: { 'X-Remote-Group': MASTERS } }],
    'no user, but a token': ['alice', { as: { ...frontProxy, ...alice }, headers: { 'X-Remote-Group': MASTERS } }],
    'a name that is not allowed': [401, { as: await frontProxyCa.issue({ user: 'other' }), headers }],
  });
});

t.test('forged identity headers gain nothing', async (t) => {
  const lookalike = await ca.issue({ user: 'front-proxy-client' });
  await compare(t, {
    certificate: ['bob', { as: bob, headers: FORGED }],
    token: ['alice', { as: alice, headers: FORGED }],
    anonymous: [403, { as: {}, headers: FORGED }],
    "the proxy's name from the client CA": ['front-proxy-client', { as: lookalike, headers: FORGED }],
  });
  const headers = { ...FORGED, 'X-Kubernetes-Peer-Proxied': 'true' };
  t.same(await whoAmI(b.uvip, { as: bob, headers }), await whoAmI(b.direct, { as: bob }), 'claiming to be a hop');
});

t.test("only a sidecar may call the sidecars' endpoint", async (t) => {
  const SIDECAR = 'system:uvip:sidecar';
  const claim = { 'X-Remote-User': SIDECAR };
  const callers: RequestOptions[] = [
    { as: admin, headers: claim },
    { as: adminToken, headers: claim },
    { as: {}, headers: claim },
    { as: await ca.issue({ user: SIDECAR }), headers: HOP },
    { as: frontProxy, headers: { 'X-Remote-User': 'carol', 'Impersonate-User': SIDECAR } },
  ];
  for (const path of ['/uvip/x', '/%75vip%2fx']) {
    for (const caller of callers) {
      const { status, headers } = await a.uvip.request(path, { ...caller, method: 'POST', body: {}, fresh: true });
      t.same([status, headers['x-uvip-refusal']], [403, 'not-a-sidecar']);
    }
  }
  t.not((await a.uvip.request('/uvip/x', { as: frontProxy, headers: claim, fresh: true })).status, 403);
});

/** Opens connections with certificates that are about to expire, and asks once while they are still valid. */
async function connectBriefly(t: Test, lifetime = 2000) {
  const notAfter = new Date(Date.now() + lifetime);
  const user = await ca.issue({ user: 'brief', notAfter });
  const proxy = await frontProxyCa.issue({ user: 'front-proxy-client', notAfter });
  const calls = [b.direct, b.uvip].flatMap((endpoint) =>
    [user, proxy].map((as) => ({ endpoint, http2: endpoint.connect(as), headers: { 'X-Remote-User': 'brief' } })),
  );
  t.teardown(() => calls.forEach(({ http2 }) => http2.destroy()));
  const ask = () => Promise.all(calls.map(({ endpoint, ...options }) => whoAmI(endpoint, options)));
  const before = await ask();
  // On a busy machine they may have expired already.
  return Date.now() > notAfter.getTime() - 1000 ? connectBriefly(t, lifetime * 3) : { notAfter, ask, before };
}

t.test('a certificate that expires on an open connection stops working', async (t) => {
  const { notAfter, ask, before } = await connectBriefly(t);
  t.match(before, Array(4).fill({ username: 'brief' }));
  await eventually('it to expire', () => Date.now() > notAfter.getTime() + 1000);
  t.same(await ask(), [401, 401, 401, 401]);
});

t.test('a client that offers to resume its TLS session is the same user', async (t) => {
  const deep = await (await ca.intermediate('resumed')).issue({ user: 'resumer' });
  for (const maxVersion of ['TLSv1.2', 'TLSv1.3'] as const) {
    let session: Buffer | undefined;
    for (const round of ['first', 'second']) {
      const socket = connect({ host: b.uvip.host, port: b.uvip.port, ca: ca.cert, ...deep, maxVersion, session });
      socket.on('session', (made) => (session = made));
      socket.write('GET /api/v1/secrets HTTP/1.1\r\nHost: b\r\nConnection: close\r\n\r\n');
      t.match(await text(socket), 'User \\"resumer\\" cannot', `${maxVersion}, ${round}`);
    }
  }
});

checkSidecars(t, cluster);
