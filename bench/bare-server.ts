// uvip's two libraries with nothing between them: the least that a GET by token can cost in this design.
import { readFileSync } from 'node:fs';
import { createSecureServer } from 'node:http2';
import { Pool } from 'undici';

const { host, port, target, files } = JSON.parse(process.argv[2]);
const [ca, serving] = [files.ca, files.serving].map((file) => readFileSync(file));
const pool = new Pool(target, { connect: { ca }, allowH2: false, headersTimeout: 0, bodyTimeout: 0 });

createSecureServer({ cert: serving, key: serving })
  .on('stream', (stream, { ':path': path, authorization }) => {
    const chunks: Buffer[] = [];
    let head;
    stream.on('error', () => {});
    pool.dispatch(
      { method: 'GET', path, headers: { authorization } },
      {
        onRequestStart() {},
        onResponseStart: (_controller, status, headers) => (head = { ...headers, ':status': status }),
        onResponseData: (_controller, chunk) => chunks.push(chunk),
        onResponseEnd() {
          delete head['transfer-encoding'];
          stream.respond(head);
          stream.end(Buffer.concat(chunks));
        },
        onResponseError: (_controller, error) => stream.destroy(error),
      },
    );
  })
  .listen({ host, port });
