// Ways to run `uvip migrate` in a test.
import { join } from 'node:path';
import type { Gadgets } from '../../testing/fixtures/gadgets.ts';
import { DIST, type Cluster, type Endpoint } from '../../testing/index.ts';
import { runUvip } from '../../testing/programs/uvip.ts';

export function migrate(endpoint: Endpoint, ...args: string[]) {
  return runUvip(endpoint.kubeconfig(), ['migrate', '--qps=0', ...args]);
}

/** The exit code, and what the JSON output says of the only resource. */
export async function migrateJson(endpoint: Endpoint, ...args: string[]) {
  const { code, stdout, stderr } = await migrate(endpoint, '-o', 'json', ...args);
  return { code, stderr, ...JSON.parse(stdout).resources[0] };
}

/** Starts a slow run, and freezes the command once `hasBegun`. The test then does its harm, and calls `finish`. */
export async function pauseRun(cluster: Cluster, endpoint: Endpoint, args: string[], hasBegun: () => Promise<unknown>) {
  const command = [process.execPath, join(DIST, 'main.js'), 'migrate', '--qps=100', ...args];
  const daemon = cluster.run('migrate', command, { KUBECONFIG: endpoint.kubeconfig() });
  await daemon.until('to be in mid-run', async () => {
    // It stands still while the test looks, so that a slow look can't miss the run.
    daemon.freeze();
    const begun = daemon.output().includes('new writes are stored') && (await hasBegun());
    if (!begun) daemon.thaw();
    return begun;
  });
  async function finish() {
    daemon.thaw();
    return { code: (await daemon.exited).code, output: daemon.output() };
  }
  return { daemon, finish };
}

/** Pauses once more objects than `already`, but not all, are stored as v2. */
export function pauseMigration(cluster: Cluster, endpoint: Endpoint, gadgets: Gadgets, already = 0) {
  return pauseRun(cluster, endpoint, [`crd/${gadgets.name}`], async () => {
    const { v1, v2 } = await gadgets.inEtcd(cluster);
    return v1 && v2 > already;
  });
}
