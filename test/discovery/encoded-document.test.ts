import { createHash } from 'node:crypto';
import { gunzipSync } from 'node:zlib';
import t from 'tap';
import { parse } from 'yaml';
import { EncodedDocument } from '../../src/discovery/encoding/encoded-document.ts';
import captured from './captured.json' with { type: 'json' };

t.test('every encoding is byte for byte what a real apiserver sent', async (t) => {
  for (const { source, json, sha256 } of captured) {
    const encoded = new EncodedDocument(JSON.parse(json));
    const encode = async (encoding, pretty = false) => (await encoded.encode(encoding, pretty, false)).body;
    const digest = async (...how) =>
      createHash('sha256')
        .update(await encode(...how))
        .digest('hex');
    t.equal((await encode('json')).toString(), json, source);
    const ours = { pretty: await digest('json', true), yaml: await digest('yaml'), protobuf: await digest('protobuf') };
    t.strictSame(ours, sha256, source);
  }
});

t.test('names that YAML would take for something else stay text, in a list written over several turns', async (t) => {
  const names = ['no', 'on', 'y', 'null', '~', '1e3', '0o7', '010', '1:30', '2001-01-01', '', 'a: b', 'a\nb', '- x'];
  const document = { kind: 'APIVersions', versions: [...names, ...names], empty: [] };
  const { body } = await new EncodedDocument(document).encode('yaml', false, false);
  t.strictSame(parse(body.toString(), { version: '1.1' }), document);
});

t.test('only large bodies are compressed, and only once', async (t) => {
  const large = new EncodedDocument({ kind: 'APIVersions', versions: ['v'.repeat(128 * 1024)] });
  const plain = await large.encode('json', false, false);
  const [first, second] = await Promise.all([large.encode('json', false, true), large.encode('json', false, true)]);
  t.strictSame([plain.gzipped, first.gzipped], [false, true]);
  t.ok(gunzipSync(first.body).equals(plain.body));
  t.equal(second.body, first.body);
  t.equal(large.bytes, plain.body.length + first.body.length);
  t.notOk((await new EncodedDocument({ kind: 'APIVersions' }).encode('json', false, true)).gzipped);
});

t.test('the ETag follows content, not the order of fields', async (t) => {
  const etag = (document) => new EncodedDocument(document).etag;
  t.equal(etag({ a: 1, b: { c: 2, d: 3 } }), etag({ b: { d: 3, c: 2 }, a: 1 }));
  t.not(etag({ a: [1, 2] }), etag({ a: [2, 1] }));
});
