import { NEW, OLD, SKEW } from '../testing/index.ts';
import { compareKubectl, say, type Story } from './stage.ts';

export const newApiStory: Story = {
  title: `An API that only ${NEW} has`,
  async tell({ old, upgraded }) {
    await upgraded.direct.create(SKEW.deviceClasses.path, SKEW.deviceClasses.object('gpu.example.com'));
    say(`A DeviceClass was created through ${NEW}. The next connection lands on ${OLD}.`);
    await compareKubectl(old, 'get deviceclasses');
    await compareKubectl(old, 'api-resources --api-group=resource.k8s.io -o name');
  },
};
