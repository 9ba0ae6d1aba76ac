// The ways from a client to one apiserver that the benchmark compares.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Endpoint, systemProgram, type Cluster, type Daemon, type Node } from '../testing/index.ts';
import { BASELINE } from './results.ts';

export interface Contender {
  name: string;
  endpoint: Endpoint;
  /** h2load can't present a certificate, so a TCP relay at this URL does it. */
  certificateUrl: string;
  /** It speaks only HTTP/1.1 to clients. */
  http1?: boolean;
  /** Its own processes. A direct connection has none. */
  pids: () => number[];
  /** For a memory baseline that earlier work hasn't raised. */
  restart: () => Promise<unknown>;
}

export const pemOf = ({ cert, key }: { cert: string; key: string }) => cert + key;

export function haproxyCommand(site: Cluster['site'], name: string, sections: string): string[] {
  const openFiles = /^Max open files\s+\d+\s+(\d+)/m.exec(readFileSync('/proc/self/limits', 'utf8'))?.[1];
  const config = `
      global
        nbthread 1
        # It allows itself two sockets for each, and needs one for every watch over HTTP/1.1.
        maxconn ${Math.min(Math.floor(Number(openFiles) / 2) - 100, 6000)}
      defaults
        timeout connect 60s
        timeout client 1h
        timeout server 1h
      ${sections}\n`;
  return [systemProgram('haproxy') ?? 'haproxy', '-db', '-f', site.write(`${name}.cfg`, config)];
}

export async function startContenders(cluster: Cluster, [local, other]: Node[]) {
  const { site } = cluster;
  const newEndpoint = () => new Endpoint(site, site.newAddress());
  const own = { http1: newEndpoint(), http2: newEndpoint(), node: newEndpoint(), bare: newEndpoint() };
  const hosts = Object.values(own).map(({ host }) => host);
  const files = {
    ca: site.files.ca,
    serving: site.write('bench-serving.pem', pemOf(await site.ca.issue({ user: 'proxy', hosts }))),
    proxyPair: site.write('bench-proxy.pem', pemOf(site.users.frontProxy)),
    admin: site.write('bench-admin.pem', pemOf(site.users.admin)),
  };
  const address = ({ host, port }: Endpoint) => `${host}:${port}`;
  const verified = `ssl verify required ca-file ${files.ca}`;

  const balancer = (endpoint: Endpoint, protocol: string) =>
    haproxyCommand(
      site,
      `haproxy-${endpoint.host}`,
      `frontend clients
        mode http
        bind ${address(endpoint)} ssl crt ${files.serving} ca-file ${files.ca} verify optional alpn h2,http/1.1
        option forwardfor
        http-request del-header x-remote- -m beg
        use_backend vouching if { ssl_c_used }
        default_backend plain
      backend plain
        mode http
        http-reuse always
        server apiserver ${address(local.direct)} ${verified} alpn ${protocol}
      backend vouching
        mode http
        http-reuse always
        http-request set-header x-remote-user %[ssl_c_s_dn(cn)]
        http-request set-header x-remote-group %[ssl_c_s_dn(o)]
        server apiserver ${address(local.direct)} ${verified} alpn ${protocol} crt ${files.proxyPair}`,
    );

  const relays: string[] = [];
  function contender(parts: Omit<Contender, 'certificateUrl'>): Contender {
    const relay = address(newEndpoint());
    relays.push(`listen relay-${relays.length}
        bind ${relay}
        server next ${address(parts.endpoint)} ${verified} crt ${files.admin} alpn ${parts.http1 ? 'http/1.1' : 'h2'}`);
    return { ...parts, certificateUrl: `http://${relay}` };
  }

  async function program(name: string, endpoint: Endpoint, command: string[], http1 = false): Promise<Contender> {
    let daemon: Daemon | undefined;
    async function restart() {
      await daemon?.stop();
      daemon = cluster.run(`proxy-${endpoint.host}`, command);
      await daemon.until('to answer', () =>
        endpoint.get('/version', { fresh: true, http2: !http1, as: site.users.adminToken }),
      );
    }
    await restart();
    return contender({ name, endpoint, http1, restart, pids: () => [daemon!.pid!] });
  }

  const sidecars = (name: string, nodes: Node[]) =>
    contender({
      name,
      endpoint: nodes[0].uvip,
      pids: () => nodes.map(({ sidecar }) => sidecar.pid!),
      async restart() {
        await nodes[0].sidecar.restart();
        await cluster.converged();
      },
    });

  const nodeProxy = (file: string, { host, port }: Endpoint) => [
    process.execPath,
    // What uvip gives itself.
    '--max-semi-space-size=8',
    join(import.meta.dirname, file),
    JSON.stringify({ host, port, target: local.direct.url, files }),
  ];
  const contenders = {
    direct: contender({ name: 'direct', endpoint: local.direct, pids: () => [], restart: async () => {} }),
    haproxy1: await program(BASELINE, own.http1, balancer(own.http1, 'http/1.1')),
    haproxy2: await program('HAProxy (HTTP/2)', own.http2, balancer(own.http2, 'h2')),
    httpProxy: await program('http-proxy', own.node, nodeProxy('http-proxy-server.ts', own.node), true),
    bare: await program('bare Node', own.bare, nodeProxy('bare-server.ts', own.bare)),
    uvip: sidecars('uvip', [local]),
    /** For a resource that only `local` serves. */
    hop: sidecars('uvip, with a hop', [other, local]),
  };
  const relay = cluster.run('certificate-relay', haproxyCommand(site, 'certificate-relay', relays.join('\n')));
  await relay.until('to answer', async () => (await fetch(`${contenders.httpProxy.certificateUrl}/version`)).ok);
  return contenders;
}
