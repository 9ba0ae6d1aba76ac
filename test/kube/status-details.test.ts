import t from 'tap';
import { statusDetailsName } from '../../src/kube/status-details.ts';
import { cbor, envelope, message } from './encoders.ts';

const MESSAGE = 'the server could not find the requested resource';
const ENCODERS = {
  'application/json': (name) => JSON.stringify({ message: MESSAGE, details: { name } }),
  'application/yaml': (name) => `message: ${MESSAGE}\ndetails: ${name ? `{ name: ${name} }` : '{}'}\n`,
  'application/cbor': (name) => cbor({ code: 404, message: MESSAGE, details: name ? { name } : {} }),
  'application/vnd.kubernetes.protobuf': (name) =>
    envelope('Status', message({ 3: MESSAGE, 5: message({ 1: name ?? '' }) })),
};
const nameIn = (type, body) =>
  statusDetailsName({ status: 404, headers: ['content-type', type], body: Buffer.from(body) });

for (const [type, encode] of Object.entries(ENCODERS)) {
  t.test(`${type}: the field decides, whatever the message says`, async (t) => {
    t.equal(nameIn(type, encode('web')), 'web');
    t.equal(nameIn(type, encode(undefined)), '');
    t.equal(nameIn(type, ''), '', 'the answer to a HEAD');
    t.equal(nameIn(type, Buffer.from([0xff, 0x7b, 0xff, 0xff, 0xff, 0xff])), '', 'garbage');
  });
}

t.test('plain text names nothing', async (t) => t.equal(nameIn('text/plain; charset=utf-8', '404 page not found'), ''));
