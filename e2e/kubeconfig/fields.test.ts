// Every field of a kubeconfig's clusters and users, but for plugins, with kubectl as the judge.
import t from 'tap';
import { createAuthority } from '../../testing/index.ts';
import { base64, config, judge, SERVER } from './judge.ts';
import { ca, HOST, PLAIN_PORT, PORT, PROXIED_NAME, PROXIES, root } from './servers.ts';

const SECRET = { authorization: 'Bearer secret' };
const NO_CA = { 'certificate-authority-data': undefined };
const [alice, stranger] = await Promise.all([ca.issue({ user: 'alice' }), createAuthority('stranger')]);
const CERT = { 'client-certificate-data': base64(alice.cert) };
const KEY = { 'client-key-data': base64(alice.key) };

const BESIDE = {
  'ca.crt': ca.cert,
  'alice.crt': alice.cert,
  'alice.key': alice.key,
  token: 'from-file\r\n',
  empty: '',
};
const withFiles = (changes, env?) => ({ files: { config: config(changes), ...BESIDE }, env });

t.test('server', async (t) => {
  const plain = { secure: false, authorization: null };
  for (const [server, expected] of [
    [`${SERVER}/`, { path: '/version' }],
    [`${SERVER}/k8s/clusters/c-1/`, { path: '/k8s/clusters/c-1/version' }],
    [`${SERVER}/prefix?query=1`, { path: '/prefix/version' }],
    [`http://${HOST}:${PLAIN_PORT}`, plain],
    [`${HOST}:${PLAIN_PORT}`, plain],
    [`ftp://${HOST}:${PORT}`, /must be a URL such as https/],
    ['', /cluster "c" has no server/],
  ])
    await judge(t, server, { cluster: { server } }, expected);
  const cluster = { server: `http://${HOST}:${PLAIN_PORT}`, ...NO_CA };
  await judge(t, 'kubectl proxy needs no user', { cluster, context: { user: '' }, users: null }, plain);
  await judge(
    t,
    'but may impersonate',
    { cluster, user: { token: 'x', as: 'bob' } },
    { ...plain, as: { user: ['bob'] } },
  );
  await judge(t, 'disable-compression', { cluster: { 'disable-compression': true } }, SECRET);
});

t.test("the server's certificate", async (t) => {
  const authority = (pem) => ({ 'certificate-authority-data': base64(pem) });
  const insecure = { 'insecure-skip-tls-verify': true };
  for (const [name, cluster, expected, env] of [
    ['a relative file', { ...NO_CA, 'certificate-authority': 'ca.crt' }, SECRET],
    ['a missing file', { ...NO_CA, 'certificate-authority': 'gone' }, /cannot read .*gone: no such file/],
    [
      'a file and data',
      { 'certificate-authority': 'ca.crt' },
      /both certificate-authority and certificate-authority-data/,
    ],
    ['a bundle with the root', authority(stranger.cert + root.cert), SECRET],
    ['wrapped base64', { 'certificate-authority-data': base64(ca.cert).replace(/.{76}/g, '$&\n') }, SECRET],
    ['PEM for base64', { 'certificate-authority-data': ca.cert }, /must be base64/],
    ['as config view prints it', { 'certificate-authority-data': 'DATA+OMITTED' }, /has no PEM certificate/],
    ['another CA', authority(stranger.cert), /unable to get local issuer/],
    ["Node's switch", authority(stranger.cert), /unable to get local issuer/, { NODE_TLS_REJECT_UNAUTHORIZED: '0' }],
    ['no CA', NO_CA, /unable to get local issuer/],
    ['insecure', { ...NO_CA, ...insecure }, SECRET],
    ['insecure, with a CA', insecure, /both a certificate-authority and insecure-skip-tls-verify/],
    ['insecure, in quotes', { ...NO_CA, 'insecure-skip-tls-verify': 'false' }, /must be true or false/],
    ['tls-server-name', { 'tls-server-name': 'kubernetes' }, { serverName: 'kubernetes' }],
    ['a wrong one', { 'tls-server-name': 'other' }, /does not match/],
    ['a wrong host', { server: `https://localhost:${PORT}` }, /does not match/],
    ['which it replaces', { server: `https://localhost:${PORT}`, 'tls-server-name': 'kubernetes' }, SECRET],
    ['with an address too', { server: `https://localhost:${PORT}`, 'tls-server-name': HOST }, SECRET],
  ])
    await judge(t, name, withFiles({ cluster }, env), expected);
});

t.test('proxies', async (t) => {
  const user = { ...CERT, ...KEY, as: 'bob', 'as-groups': ['one', 'two'] };
  const far = { server: `https://${PROXIED_NAME}:${PORT}` };
  const via = (proxy) => ({ proxy, certificate: 'alice', as: { group: ['one', 'two'] } });
  for (const [name, cluster, expected, env] of [
    ['http', { 'proxy-url': `http://me:p%40ss@${PROXIES.http}` }, via(`http ${HOST} me:p@ss`)],
    ['https', { ...far, 'proxy-url': `https://${PROXIES.https}` }, via(`https ${PROXIED_NAME}`)],
    ['socks5', { ...far, 'proxy-url': `socks5://${PROXIES.socks5}` }, via('socks5')],
    ['socks5 to an address', { 'proxy-url': `socks5://${PROXIES.socks5}` }, via('socks5')],
    ['no scheme', { 'proxy-url': PROXIES.http }, /proxy-url of cluster "c" must start with/],
    ['a wrong name behind it', { 'proxy-url': `http://${PROXIES.http}`, 'tls-server-name': 'other' }, /does not match/],
    ['HTTPS_PROXY', far, via(`http ${PROXIED_NAME}`), { HTTPS_PROXY: PROXIES.http, NO_PROXY: 'other.invalid' }],
    ['which leaves out loopback', {}, via(null), { https_proxy: PROXIES.http }],
    [
      'proxy-url wins',
      { ...far, 'proxy-url': `socks5://${PROXIES.socks5}` },
      via('socks5'),
      { HTTPS_PROXY: PROXIES.http, NO_PROXY: '*' },
    ],
  ])
    await judge(t, name, withFiles({ cluster, user }, env), expected);
});

t.test('credentials', async (t) => {
  const fromFile = { authorization: 'Bearer from-file' };
  const files = { 'client-certificate': 'alice.crt', 'client-key': './alice.key' };
  for (const [name, user, expected] of [
    ['tokenFile', { tokenFile: 'token' }, fromFile],
    ['which wins', { token: 'secret', tokenFile: 'token' }, fromFile],
    ['unless it is missing', { token: 'secret', tokenFile: 'gone' }, SECRET],
    ['or empty', { token: 'secret', tokenFile: 'empty' }, SECRET],
    ['a missing one alone', { tokenFile: 'gone' }, /cannot read .*gone/],
    ['a misspelt one', { 'token-file': 'token' }, /user "u" has no token, tokenFile/],
    ['a number', { token: 1234 }, /"token" must be a string/],
    ['two lines', { token: 'two\nlines' }, /one word/],
    ['a password', { username: 'é', password: 'a:b' }, { authorization: `Basic ${base64('é:a:b')}` }],
    ['a password and a token', { username: 'a', password: 'b', token: 'secret' }, /both a token and a username/],
    ['a certificate', { ...CERT, ...KEY }, { certificate: 'alice', authorization: null }],
    ['in files, with a token', { ...files, token: 'secret' }, { certificate: 'alice', ...SECRET }],
    ['half in a file', { ...CERT, 'client-key': 'alice.key' }, { certificate: 'alice' }],
    ['twice', { ...files, ...CERT }, /both client-certificate and client-certificate-data/],
    ['its key twice', { ...files, ...KEY }, /both client-key and client-key-data/],
    ['without its key', CERT, /needs both a client-certificate and a client-key/],
    ["with another's key", { ...CERT, 'client-key-data': base64(ca.key) }, /doesn't match/],
    ['a key alone', { ...KEY, token: 'secret' }, { certificate: null, ...SECRET }],
    ['none', {}, /user "u" has no token/],
  ])
    await judge(t, name, withFiles({ user }), expected);
});

t.test('impersonation', async (t) => {
  const user = {
    token: 'secret',
    as: 'zoë',
    'as-uid': '7',
    'as-groups': ['a, b', '管理'],
    'as-user-extra': { 'example.com/scope (100%)': ['read', 'write'], none: [] },
  };
  const as = {
    user: ['zoë'],
    uid: ['7'],
    group: ['a, b', '管理'],
    'extra-example.com/scope (100%)': ['read', 'write'],
  };
  await judge(t, 'all of it', { user }, { as });
  await judge(t, 'groups alone', { user: { ...user, as: '' } }, /which need "as"/);
  await judge(t, 'one group, not in a list', { user: { ...user, 'as-groups': 'a' } }, /must be a list/);
  await judge(t, 'a line break', { user: { ...user, as: 'a\r\nImpersonate-Group: b' } }, /control character/);
});
