// The plainest Node proxy that does the same job for tokens and certificates.
import { readFileSync } from 'node:fs';
import { Agent, createServer } from 'node:https';
import type { TLSSocket } from 'node:tls';
import httpProxy from 'http-proxy';

const { host, port, target, files } = JSON.parse(process.argv[2]);
const [ca, serving, proxyPair] = [files.ca, files.serving, files.proxyPair].map((file) => readFileSync(file));
const agents = {
  plain: new Agent({ keepAlive: true, ca }),
  vouching: new Agent({ keepAlive: true, ca, cert: proxyPair, key: proxyPair }),
};
const proxy = httpProxy.createProxyServer({ target, xfwd: true });
const subjects = new WeakMap();

createServer({ ca, cert: serving, key: serving, requestCert: true, rejectUnauthorized: false }, (request, response) => {
  const subject = subjects.get(request.socket);
  const headers = subject && { 'x-remote-user': subject.CN, 'x-remote-group': subject.O };
  proxy.web(request, response, { agent: subject ? agents.vouching : agents.plain, headers }, () => response.destroy());
})
  .prependListener('secureConnection', (socket: TLSSocket) => {
    if (socket.authorized) subjects.set(socket, socket.getPeerCertificate().subject);
  })
  .listen({ host, port, backlog: 8192 });
