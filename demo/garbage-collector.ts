import { NEW, OLD } from '../testing/index.ts';
import { survivingDependents, withMovedController } from '../testing/clients/moved-controller.ts';
import { compare, say, type Story } from './stage.ts';

const COUNT = 10;

export const garbageCollectorStory: Story = {
  title: 'The garbage collector believes a 404',
  async tell({ cluster, old, upgraded }) {
    say(
      `A real kube-controller-manager starts on ${NEW}, and the balancer moves it to ${OLD}. ` +
        `Then ${COUNT} DeviceClasses are created, each owning a ConfigMap. Nobody deletes anything.`,
    );
    const outcome = async (route: 'direct' | 'uvip') => {
      const count = () => survivingDependents(upgraded.direct, route, COUNT);
      const left = await withMovedController(cluster, upgraded[route], old[route], count);
      return `${left} of ${COUNT}`;
    };
    compare('ConfigMaps that still exist', await outcome('direct'), await outcome('uvip'));
  },
};
