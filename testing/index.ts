// A real control plane for tests: etcd, kube-apiservers and built sidecars, on loopback addresses of its own.
//
//   const cluster = await startCluster(t);             // OLD and NEW, each with a sidecar; stopped when t ends
//   const [a, b] = cluster.nodes;
//   await a.uvip.create('/api/v1/namespaces', { metadata: { name: 'x' } });   // as admin; throws unless 2xx
//   const { status, headers, json } = await a.direct.request('/apis', { as: cluster.users.alice, http2: true });
//   const watch = await a.uvip.watch('/api/v1/pods?watch=1');                 // watch.events, .outcome, .close()
//   const { code, stdout } = await a.uvip.kubectl(['get', 'ns'], { version: OLD });
//   await a.apiserver.restart({ version: NEW }, 'SIGTERM');                   // also stop, start, freeze, thaw
//   await b.sidecar.restart({ flags: ['--peer-memory=5s'] });                 // also metrics(), logs(), sees('a')
//   await cluster.converged();
//   await eventually('the key to be stored', () => cluster.etcd.get('/registry/namespaces/x'));
//   const bob = await cluster.site.ca.issue({ user: 'bob', groups: ['ops'] });   // an identity, for `as`
//   t.test('behind a balancer', needs('haproxy'), ...);                       // see cluster.run, cluster.balancer
//
// Beside this file: stand-ins/ for what no real server does on request, workloads/ for traffic that is checked
// afterwards, programs/ for helm, HAProxy, Prometheus and uvip's commands, and kubeadm/ for a node without a machine.
// ClusterOptions in cluster.ts lists the options. A script without tap uses Cluster.create(), start() and stop().
// Run one file with: npm run test:e2e -- e2e/routing/routing.test.ts
import type { Test } from 'tap';
import { Cluster, type ClusterOptions } from './control-plane/cluster.ts';

export { Cluster, type ClusterOptions, type Node, type ServerOptions } from './control-plane/cluster.ts';
export { crdGone } from './fixtures/crd-deletion.ts';
export { Daemon } from './control-plane/daemon.ts';
export { Endpoint } from './clients/endpoint.ts';
export { eventually, Hopeless } from './eventually.ts';
export type { Identity, RequestOptions, Response, Watch } from './clients/http.ts';
export { kubeconfigText, kubectl, startCommand, startKubectl } from './clients/kubectl.ts';
export { Metrics } from './clients/metrics.ts';
export { createAuthority, writeKeyPair } from './control-plane/pki.ts';
export { grant, grantSidecarRights } from './control-plane/rbac.ts';
export { FRONT_PROXY_NAME, PORTS } from './control-plane/site.ts';
export { NEW_SERVER, OLD_SERVER, SKEW } from './fixtures/skewed-servers.ts';
export { DIST, kubernetesTool, needs, NEW, OLD, ROOT, systemProgram, tool } from './tools.ts';

/** Starts a cluster that lives as long as the test. If the test fails, its logs are kept and their ends shown. */
export async function startCluster(t: Test, options?: ClusterOptions): Promise<Cluster> {
  const cluster = await Cluster.create(options);
  try {
    await cluster.start();
  } catch (error) {
    console.error(cluster.report());
    await cluster.stop({ keepLogs: true });
    throw error;
  }
  t.teardown(async () => {
    const failed = !t.passing();
    if (failed) console.error(cluster.report());
    await cluster.stop({ keepLogs: failed });
  });
  return cluster;
}
