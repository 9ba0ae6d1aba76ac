import { generateKeyPairSync, X509Certificate } from 'node:crypto';
import { rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import * as fc from 'fast-check';
import t from 'tap';
import { createAuthority } from '../../testing/control-plane/pki.ts';
import { readText, Reloadable } from '../../src/credentials/files.ts';
import { parseCertificates, parseKeyPair, parsePrivateKey } from '../../src/credentials/pem.ts';

const [first, second] = await Promise.all([createAuthority('first'), createAuthority('second')]);
const pem = (text: string) => ({ text, source: 'the-file' });
const subjects = (text: string) => parseCertificates(pem(text)).map(({ subject }) => subject);

t.test('a bundle may have comments, other blocks, indentation and any line ending', async (t) => {
  const bundle = first.cert + second.cert;
  const spellings = {
    comments: `# Issuer: one\n${first.cert}\nsubject=CN = two\nBag Attributes\n${second.cert}trailing`,
    CRLF: bundle.replaceAll('\n', '\r\n'),
    indented: bundle.replaceAll('\n', '  \n    '),
    'no final newlines': first.cert.trim() + second.cert.trim(),
    'a key between': first.cert + first.key + second.cert,
    'one commented out': bundle + first.cert.replace(/^(?=.)/gm, '# '),
  };
  for (const [name, text] of Object.entries(spellings)) t.same(subjects(text), ['CN=first', 'CN=second'], name);
});

t.test('a bad bundle is refused with its cause', async (t) => {
  t.throws(() => subjects(''), /the-file has no PEM certificate/);
  t.throws(() => subjects(new X509Certificate(first.cert).raw.toString('latin1')), /no PEM certificate/);
  t.throws(() => subjects(first.cert + second.cert.slice(0, 200)), /cut short/);
  t.throws(() => subjects(first.cert + second.cert.replace(/\nMII/, '\nAAA')), /certificate 2 in the-file is damaged/);
});

t.test('a bundle cut anywhere inside a block is refused, not taken for a shorter one', async (t) => {
  const cuts = fc.integer({ min: 1, max: second.cert.trim().length - 1 });
  const property = fc.property(cuts, (length) => {
    try {
      subjects(first.cert + second.cert.slice(0, length));
      return false;
    } catch {
      return true;
    }
  });
  await t.resolves(fc.assert(property, { seed: 1, numRuns: 100, examples: [[1], [5], [9]] }));
});

t.test('RSA, EC and PKCS#8 keys', async (t) => {
  const rsa = generateKeyPairSync('rsa', { modulusLength: 2048 }).privateKey;
  const ec = generateKeyPairSync('ec', { namedCurve: 'P-256' }).privateKey;
  const ed = generateKeyPairSync('ed25519').privateKey;
  for (const [key, type] of [
    [rsa, 'pkcs1'],
    [rsa, 'pkcs8'],
    [ec, 'sec1'],
    [ec, 'pkcs8'],
    [ed, 'pkcs8'],
  ] as const) {
    t.ok(parsePrivateKey(pem(key.export({ type, format: 'pem' }))).equals(key), `${key.asymmetricKeyType} ${type}`);
  }
  const parameters = '-----BEGIN EC PARAMETERS-----\nBggqhkjOPQMBBw==\n-----END EC PARAMETERS-----\n';
  t.equal(parseKeyPair(pem(first.cert + first.key), pem(parameters + first.key + first.cert)).leaf.subject, 'CN=first');
  for (const type of ['pkcs1', 'pkcs8']) {
    const encrypted = rsa.export({ type, format: 'pem', cipher: 'aes-128-cbc', passphrase: 'secret' });
    t.throws(() => parsePrivateKey(pem(encrypted)), /is encrypted/, type);
  }
  t.throws(() => parsePrivateKey(pem(first.cert)), /no PEM private key/);
  t.throws(() => parseKeyPair(pem(first.cert), pem(second.key)), /doesn't match/);
});

t.test('byte order marks and UTF-16', async (t) => {
  const utf16 = Buffer.from('\ufeffé: 1', 'utf16le');
  const dir = t.testdir({ utf8: '\ufeffé: 1', little: utf16, big: Buffer.from(utf16).swap16() });
  for (const name of ['utf8', 'little', 'big']) t.equal(readText(join(dir, name)), 'é: 1', name);
  t.throws(() => readText(dir), { message: `cannot read ${dir}: illegal operation on a directory` });
});

t.test('a reloadable value follows its files, and keeps the last good one', async (t) => {
  const path = join(t.testdir({ ca: first.cert }), 'ca');
  const value = new Reloadable((read) => subjects(read(path)).join());
  const twoPolls = () => [value.poll(), value.poll()];
  t.same(twoPolls(), [false, false], 'nothing has changed');

  writeFileSync(path, second.cert);
  t.equal(value.poll(), false, 'half of a bundle, seen once, is not taken');
  writeFileSync(path, second.cert + first.cert);
  t.same([...twoPolls(), value.current], [false, true, 'CN=second,CN=first']);

  for (const spoil of [() => writeFileSync(path, first.cert.slice(0, 99)), () => rmSync(path)]) {
    spoil();
    t.throws(twoPolls, /cut short|no such file/);
    t.same([...twoPolls(), value.current], [false, false, 'CN=second,CN=first'], 'it is reported once');
  }
  writeFileSync(path, first.cert);
  t.same([...twoPolls(), value.current], [false, true, 'CN=first']);
});
