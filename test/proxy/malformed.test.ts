// The rig fails any test after which an error was logged, or a request or socket is left over.
import * as fc from 'fast-check';
import t from 'tap';
import { PODS, startRig, until, WATCH } from './rig.ts';

const HEAD = 'Host: a\r\nConnection: close\r\n';

t.test('a malformed request gets 400, and reaches no server', async (t) => {
  const rig = await startRig(t);
  const requests = {
    'not HTTP': '\x00\x01\x02\r\n\r\n',
    'a broken escape': `POST ${PODS}/%zz HTTP/1.1\r\n${HEAD}\r\n`,
    'no path': `OPTIONS * HTTP/1.1\r\n${HEAD}\r\n`,
    'two lengths': `POST ${PODS} HTTP/1.1\r\n${HEAD}Content-Length: 1\r\nContent-Length: 2\r\n\r\nab`,
    'a length and chunks': `POST ${PODS} HTTP/1.1\r\n${HEAD}Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n`,
    'a space in a name': `GET ${PODS} HTTP/1.1\r\n${HEAD}X-Remote-User : a\r\n\r\n`,
    'a control character': `GET ${PODS} HTTP/1.1\r\n${HEAD}Impersonate-User: a\x01\r\n\r\n`,
    'a folded line': `GET ${PODS} HTTP/1.1\r\n${HEAD}X: a\r\n X-Remote-User: b\r\n\r\n`,
    'a bare line feed': `GET ${PODS} HTTP/1.1\r\n${HEAD}X: a\nX-Remote-User: b\r\n\r\n`,
  };
  for (const [name, text] of Object.entries(requests)) {
    const client = await rig.raw(text);
    await client.closed;
    t.match(client.received, /^HTTP\/1.1 400/, name);
  }
  const http2 = await rig.client('busy HTTP/2');
  for (const path of ['/%', '/a%2', '*']) t.equal((await http2.request(path, { method: 'OPTIONS' })).status, 400, path);
  t.equal(rig.apiserver.seen.length, 0);
});

t.test('a bare HTTP/1.0 health check and the absolute form are served', async (t) => {
  const rig = await startRig(t);
  await (
    await rig.raw('GET /readyz HTTP/1.0\r\n\r\n')
  ).closed;
  await (
    await rig.raw(`GET https://elsewhere.invalid/version?a HTTP/1.1\r\n${HEAD}\r\n`)
  ).closed;
  t.same(
    rig.apiserver.seen.map(({ url }) => url),
    ['/readyz', '/version?a'],
  );
});

t.test('a malformed answer is an error, never a success', async (t) => {
  const rig = await startRig(t);
  const answers = [
    'nonsense\r\n\r\n',
    'HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n',
    'HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nshort',
    'HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n',
    'HTTP/1.1 200 OK\r\nX: a\x01\r\nContent-Length: 0\r\n\r\n',
    'HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab',
  ];
  for (const route of ['HTTP/1.1', 'HTTP/2'] as const) {
    const client = await rig.client(route);
    for (const answer of answers) {
      rig.apiserver.serve = (request) => request.socket.end(answer);
      const status = await client.request(PODS).then(
        (response) => response.status,
        () => 503,
      );
      t.equal(status, 503, JSON.stringify(answer));
    }
  }
});

t.test('an answer that is odd but legal passes, and one that HTTP/2 forbids costs only its stream', async (t) => {
  const rig = await startRig(t);
  const client = await rig.client('HTTP/2');
  const answer = (text: string) => (rig.apiserver.serve = (request) => request.socket.end(text));
  answer('HTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 200 OK\r\nETag: a\r\nETag: b\r\nTE: x\r\n\r\nuntil the end');
  t.equal((await client.request(PODS)).text, 'until the end');
  answer('HTTP/1.1 999 What\r\nContent-Length: 0\r\n\r\n');
  await t.rejects(client.request(PODS));
  rig.apiserver.serve = (_request, response) => response.end('ok');
  t.equal((await client.request(PODS)).text, 'ok');
});

t.test('damaged conversations leave uvip serving', async (t) => {
  const rig = await startRig(t);
  const frame = (type: number, flags: number, id: number, payload: string) =>
    String.fromCharCode(0, 0, payload.length, type, flags, 0, 0, 0, id) + payload;
  const fields = `\x83\x87\x04${String.fromCharCode(PODS.length)}${PODS}\x01\x01a`;
  const http2 = [
    `PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n${frame(4, 0, 0, '')}`,
    frame(1, 4, 1, fields) + frame(0, 1, 1, '{}'),
    frame(1, 4, 3, fields) + frame(0, 0, 3, '{') + frame(3, 0, 3, '\0\0\0\x08'),
    frame(1, 5, 5, fields) + frame(7, 0, 0, '\0\0\0\0\0\0\0\0'),
  ].join('');
  const conversations = [
    ['h2', http2],
    [
      'http/1.1',
      `POST ${PODS} HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\n\r\n`.repeat(2),
    ],
    ['http/1.1', `GET ${WATCH} HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n`.repeat(2)],
  ] as const;
  const damage = fc.array(fc.tuple(fc.nat(), fc.nat(255)), { maxLength: 2 });
  await fc.assert(
    fc.asyncProperty(fc.constantFrom(...conversations), damage, fc.nat(60), async ([protocol, text], changes, cut) => {
      const bytes = Buffer.from(text, 'latin1').subarray(0, text.length - cut);
      for (const [at, value] of changes) bytes[at % bytes.length] = value;
      const { socket, closed } = await rig.raw(bytes, { ALPNProtocols: [protocol] });
      setTimeout(() => socket.destroy(), cut % 8);
      await closed;
    }),
    { seed: 1, numRuns: 120 },
  );
  t.ok(await until('some to have got through', () => rig.apiserver.seen.length > 0));
  t.equal((await (await rig.client('HTTP/2')).request(PODS)).text, 'ok');
});
