// The life of a kubeadm cluster with uvip, by the manual's own commands. main.ts starts it.
import t, { type Test } from 'tap';
import { KubeadmCluster } from './cluster.ts';
import { buildImages } from './images.ts';
import { readOptions, type Step } from './options.ts';

const { dir, nodes, steps } = readOptions(process.argv.slice(2));
const cluster = new KubeadmCluster(dir!, nodes);

const TESTS: Partial<Record<Step, (t: Test) => Promise<void>>> = {
  async init(t) {
    await cluster.init();
    t.match(await cluster.run('kubectl get nodes'), /^cp1 +Ready/m);
  },
  async join(t) {
    for (const node of cluster.nodes.slice(1)) {
      await node.boot(nodes);
      await cluster.join(node);
      t.match(await cluster.run(`kubectl get node ${node.name}`), / Ready/);
    }
  },
};

// main.ts bounds the whole run.
t.setTimeout(0);
buildImages(dir!);
if (steps.at(-1) !== 'images') await cluster.start();
for (const step of steps) {
  if (TESTS[step] && t.passing()) await t.test(step, { timeout: 0 }, TESTS[step]);
}
t.end();
// The nodes end with this process.
process.exit(t.passing() ? 0 : 1);
