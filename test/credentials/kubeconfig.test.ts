import { join } from 'node:path';
import * as fc from 'fast-check';
import t from 'tap';
import { stringify } from 'yaml';
import { createAuthority } from '../../testing/control-plane/pki.ts';
import { readText } from '../../src/credentials/files.ts';
import { loadKubeconfig } from '../../src/credentials/kubeconfig.ts';

const ca = await createAuthority('ca');
const pair = await ca.issue({ user: 'uvip' });
const base64 = (text: string) => Buffer.from(text).toString('base64');

function config({ cluster = {}, user = { token: 'secret' } as object, ...top } = {}) {
  return {
    'current-context': 'local',
    clusters: [
      { name: 'other', cluster: { server: 'https://[::1]', 'certificate-authority-data': base64(ca.cert) } },
      {
        name: 'c',
        cluster: { server: 'https://127.0.0.1:6443', 'certificate-authority-data': base64(ca.cert), ...cluster },
      },
    ],
    users: [{ name: 'u', user }],
    contexts: ['other', 'local'].map((name) => ({
      name,
      context: { cluster: name === 'local' ? 'c' : name, user: 'u' },
    })),
    ...top,
  };
}

function summary({ server, serverName, authorities, pair: own, token }) {
  return [server.host, server.port, serverName, authorities[0].subject, own?.leaf.subject, token].join(' ');
}
const load = (text: string, context?: string) => summary(loadKubeconfig('/config', context, () => text));
const EXPECTED = '127.0.0.1 6443 127.0.0.1 CN=ca  secret';

t.test('YAML and JSON, as editors save them', async (t) => {
  const yaml = stringify(config());
  const files = {
    yaml,
    json: JSON.stringify(config(), null, '\t'),
    crlf: yaml.replaceAll('\n', '\r\n'),
    cr: yaml.replaceAll('\n', '\r'),
    bom: `\ufeff${yaml}`,
    'bom-json': `\ufeff${JSON.stringify(config())}`,
    framed: `# ours\n---\n${yaml}...\n`,
    'trailing-separator': `${yaml}---\n`,
    'utf-16': Buffer.from(`\ufeff${yaml}`, 'utf16le'),
  };
  const dir = t.testdir(files);
  for (const name of Object.keys(files))
    t.equal(summary(loadKubeconfig(join(dir, name), undefined, readText)), EXPECTED, name);
});

t.test('paths are relative to the kubeconfig, and a token file wins over a token', async (t) => {
  const cluster = {
    'certificate-authority-data': '',
    'certificate-authority': '../ca',
    'tls-server-name': 'kubernetes',
  };
  const user = { 'client-certificate': 'cert', 'client-key-data': base64(pair.key), token: 'old', tokenFile: 'token' };
  const dir = t.testdir({
    ca: ca.cert,
    sub: { config: stringify(config({ cluster, user })), cert: pair.cert, token: 'new\r\n' },
  });
  t.equal(
    summary(loadKubeconfig(join(dir, 'sub/config'), undefined, readText)),
    '127.0.0.1 6443 kubernetes CN=ca CN=uvip new',
  );
});

t.test('contexts', async (t) => {
  t.equal(load(stringify(config()), 'other'), '::1 443 ::1 CN=ca  secret');
  t.equal(
    load(stringify(config({ 'current-context': '', contexts: config().contexts.slice(1) }))),
    EXPECTED,
    'the only one',
  );
});

t.test('each mistake is named, and no secret is quoted', async (t) => {
  const mistakes = [
    [{ 'current-context': '' }, /2 contexts and no current-context/],
    [{ 'current-context': 'gone' }, /no context named "gone"/],
    [{ users: [] }, /no user named "u"/],
    [{ users: [...config().users, ...config().users] }, /more than one user named "u"/],
    [{ cluster: { server: 'http://127.0.0.1' } }, /must be https/],
    [{ cluster: { server: 'https://127.0.0.1/k8s/c' } }, /must be https:\/\/HOST:PORT/],
    [{ cluster: { 'insecure-skip-tls-verify': true } }, /insecure-skip-tls-verify is not supported/],
    [{ cluster: { 'certificate-authority-data': '' } }, /no certificate-authority/],
    [{ cluster: { 'certificate-authority-data': ca.cert } }, /must be base64/],
    [
      { cluster: { 'certificate-authority-data': 'DATA+OMITTED' } },
      /certificate-authority-data has no PEM certificate/,
    ],
    [{ user: {} }, /no client certificate, token or tokenFile/],
    [{ user: { exec: { command: 'x' } } }, /"exec"/],
    [{ user: { token: 'two\nlines' } }, /one word/],
    [{ user: { token: 123 } }, /"token" must be a string/],
    [{ user: { 'client-certificate-data': base64(pair.cert) } }, /both a client-certificate and a client-key/],
  ];
  for (const [changes, message] of mistakes) t.throws(() => load(stringify(config(changes))), message);
  t.throws(() => load(''), /is not a kubeconfig/);
  t.throws(() => load('a: 1\ntoken: "secret\n'), /^\/config is not valid YAML or JSON: line \d has a missing quote/);
});

t.test('a kubeconfig with any field replaced loads, or fails with a message of ours', async (t) => {
  const fields = fc.constantFrom('clusters', 'users', 'contexts', 'current-context', 'cluster', 'user');
  const property = fc.property(fields, fc.jsonValue(), (field, value) => {
    try {
      return load(JSON.stringify(config({ [field]: value }))).includes('CN=ca');
    } catch (error) {
      return error.constructor === Error;
    }
  });
  await t.resolves(fc.assert(property, { seed: 1, numRuns: 200 }));
});
