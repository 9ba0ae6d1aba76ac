import * as fc from 'fast-check';
import t from 'tap';
import { getCiphers } from 'node:tls';
import { defaulted, list, optional, parseFlags, repeated, required, toggle } from '../../src/commands/flags/parse.ts';
import { cipherSuite, sniCertKey, tlsVersion } from '../../src/commands/flags/tls.ts';
import { duration, file, headerName, hostPort, oneOf, port, text } from '../../src/commands/flags/value-types.ts';

const flags = {
  file: required(file, ''),
  port: defaulted(port, '6443', ''),
  output: { ...optional(oneOf('json', 'text'), ''), short: 'o' },
  headers: list(headerName, ''),
  pair: repeated(text('PAIR'), ''),
  gate: toggle(true, ''),
};

t.test("flags are spelled as kube-apiserver's are", async (t) => {
  const args = [
    '--file',
    'a=b',
    '--port=1',
    '--port=2',
    '-o',
    'json',
    '--headers=X-A, X-B',
    '--headers=X-C',
    'operand',
  ];
  t.strictSame(parseFlags(flags, [...args, '--pair=a,b', '--pair=c', '--gate=false']), {
    values: { file: 'a=b', port: 2, output: 'json', headers: ['x-a', 'x-b', 'x-c'], pair: ['a,b', 'c'], gate: false },
    operands: ['operand'],
    problems: [],
  });
  t.strictSame(parseFlags(flags, ['--file=f', '--headers=', '--gate']).values, {
    file: 'f',
    port: 6443,
    output: undefined,
    headers: [],
    pair: [],
    gate: true,
  });
});

t.test('every mistake is named', async (t) => {
  t.strictSame(parseFlags(flags, ['--prot=1', '--output', '--port=99999', '--gate=no', '--constructor']).problems, [
    'unknown flag --prot',
    'unknown flag --constructor',
    '--output needs a value',
    '--file is required',
    '--port "99999": expected a port from 1 to 65535',
    '--gate "no": expected true or false',
  ]);
  t.strictSame(parseFlags(flags, ['--file']).problems, ['--file needs a value']);
});

t.test('no arguments make the parser throw, or leave a flag without a value or a problem', async (t) => {
  const words = fc.oneof(
    fc.string(),
    fc.constantFrom('--file', '--file=x', '--port', '-o', '--', '-', '--gate', '--__proto__'),
  );
  const property = fc.property(fc.array(words), (args) => {
    const { values, problems } = parseFlags(flags, args);
    return problems.length > 0 || Object.keys(flags).every((name) => name in values);
  });
  await t.resolves(fc.assert(property, { seed: 1, numRuns: 500 }));
});

t.test('durations', async (t) => {
  t.same(['0', '0s', '250ms', '1.5s', '10m', '1h30m'].map(duration.parse), [0, 0, 250, 1500, 600_000, 5_400_000]);
  for (const bad of ['', '10', '-1s', '1d', 's', '1 s']) t.throws(() => duration.parse(bad), /with a unit/, bad);
  t.throws(() => duration.parse('1000h'), /at most/);
});

t.test('addresses', async (t) => {
  t.same(
    ['127.0.0.1:80', '[::1]:80', ':80'].map(hostPort.parse),
    ['127.0.0.1', '::1', ''].map((host) => ({ host, port: 80 })),
  );
  for (const bad of ['80', '::1:80', 'a:0', 'a:65536', '[a]:80', 'a/b:80', 'http://a:80']) {
    t.throws(() => hostPort.parse(bad), /HOST:PORT/, bad);
  }
});

t.test("Go's TLS names become ones that OpenSSL has", async (t) => {
  const suites = {
    TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256: 'ECDHE-ECDSA-AES128-GCM-SHA256',
    TLS_ECDHE_RSA_WITH_AES_256_CBC_SHA: 'ECDHE-RSA-AES256-SHA',
    TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA256: 'ECDHE-RSA-AES128-SHA256',
    TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305: 'ECDHE-RSA-CHACHA20-POLY1305',
    TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256: 'ECDHE-ECDSA-CHACHA20-POLY1305',
    TLS_RSA_WITH_AES_256_GCM_SHA384: 'AES256-GCM-SHA384',
  };
  for (const [go, openssl] of Object.entries(suites)) {
    t.equal(cipherSuite.parse(go), openssl);
    t.ok(getCiphers().includes(openssl.toLowerCase()), openssl);
  }
  t.equal(cipherSuite.parse('TLS_AES_128_GCM_SHA256'), undefined, "TLS 1.3's suites are accepted and fixed, as in Go");
  t.throws(() => cipherSuite.parse('ECDHE-RSA-AES256-SHA'), /not a Go cipher suite name/);
  t.same(['VersionTLS10', 'VersionTLS12', 'VersionTLS13'].map(tlsVersion.parse), ['TLSv1.2', 'TLSv1.2', 'TLSv1.3']);
  t.same(sniCertKey.parse('a.crt,a.key:*.Foo.com,foo.com'), {
    certFile: 'a.crt',
    keyFile: 'a.key',
    names: ['*.foo.com', 'foo.com'],
  });
  t.throws(() => sniCertKey.parse('a.crt'), /CERT,KEY/);
});
