// npm run e2e:kind: the scenarios of the local tests, and real streams, on kubeadm nodes with real kubelets.
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { missingForKind } from './requirements.ts';

const missing = missingForKind();
if (missing.length > 0) {
  console.error(['npm run e2e:kind needs Docker and kind.', ...missing].join('\n'));
  process.exit(1);
}

const { default: t } = await import('tap');
t.setTimeout(55 * 60_000);
const { atExit } = await import('../../testing/at-exit.ts');
const { runScenarios } = await import('../scenarios/index.ts');
const { KindCluster } = await import('./cluster.ts');
const { runStreams } = await import('../cluster/streams.ts');

const kind = new KindCluster();
atExit((code) => kind.delete(code ? join(tmpdir(), 'uvip-kind-logs') : undefined));
const cluster = await kind.start((step) => t.comment(step));
runScenarios(t, cluster);
// The newer kubectl is routed to the newer apiserver, so its streams make a hop.
const clients = [cluster.old.version, cluster.upgraded.version];
t.test('streams to a real pod', { timeout: 20 * 60_000 }, (t) => runStreams(t, cluster.old, clients, 'busybox:1.37'));
