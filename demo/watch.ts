import { eventually, OLD, startKubectl } from '../testing/index.ts';
import { compare, say, type Story } from './stage.ts';

const CONFIG_MAPS = '/api/v1/namespaces/watched/configmaps';
const COMMAND = 'get configmaps --namespace=watched --watch --output=name';

export const watchStory: Story = {
  title: `The ${OLD} apiserver is killed under a watch`,
  async tell({ cluster, old, upgraded }) {
    const create = (name: string) => upgraded.uvip.create(CONFIG_MAPS, { metadata: { name } });
    await upgraded.uvip.create('/api/v1/namespaces', { metadata: { name: 'watched' } });
    await create('listed');
    const [direct, throughUvip] = [old.direct, old.uvip].map((endpoint) =>
      startKubectl(endpoint.kubeconfig(), COMMAND.split(' '), { version: OLD }),
    );
    const shows = (name: string, ...watches: (typeof direct)[]) =>
      eventually(`kubectl to show ${name}`, () => watches.every(({ result }) => result.stdout.includes(name)));
    await shows('listed', direct, throughUvip);
    await create('before-the-kill');
    await shows('before-the-kill', direct, throughUvip);

    await old.apiserver.stop('SIGKILL');
    await create('after-the-kill');
    await Promise.all([direct.done, shows('after-the-kill', throughUvip)]);
    say('uvip opens the watch again on the other apiserver, from the last event that kubectl got.');
    const [left, right] = [direct, throughUvip].map(
      ({ result }) =>
        `${result.stdout}${result.stderr}(${result.code === null ? 'still watching' : 'kubectl has exited'})`,
    );
    compare(`$ kubectl ${COMMAND}`, left, right);

    await throughUvip.stop();
    await old.apiserver.start();
    await cluster.converged();
  },
};
