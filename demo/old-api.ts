import { NEW, OLD, SKEW } from '../testing/index.ts';
import { compareKubectl, say, type Story } from './stage.ts';

export const oldApiStory: Story = {
  title: `An API that only ${OLD} has`,
  async tell({ old, upgraded }) {
    await old.direct.create(SKEW.leaseCandidates.path, SKEW.leaseCandidates.object('scheduler'));
    say(`It works both ways. A LeaseCandidate was created through ${OLD}, and this connection lands on ${NEW}.`);
    await compareKubectl(upgraded, 'get leasecandidates -o name');
  },
};
