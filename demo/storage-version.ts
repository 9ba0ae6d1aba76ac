import { compare, say, type Story } from './stage.ts';
import { switchUnderWrites } from '../testing/workloads/crd-switches.ts';
import { Widgets } from '../testing/fixtures/widgets.ts';

const CHANGES = 15;

export const crdStory: Story = {
  title: "A CRD's storage version changes while its objects are being written",
  async tell({ cluster, old }) {
    say(
      'Each apiserver switches on its own schedule, and nothing says when all have. A migration that starts too ' +
        'early leaves objects in the old version, and they are unreadable once that version is dropped.',
    );
    const widgets = { direct: new Widgets('direct'), uvip: new Widgets('uvip') };
    const results = [];
    for (const route of ['direct', 'uvip'] as const) {
      const { writes, offDefinition } = await switchUnderWrites(cluster, widgets[route], { route, count: CHANGES });
      results.push(`${offDefinition} of ${writes} writes were stored in the old version after the CRD had changed`);
    }
    compare(`Switch it ${CHANGES} times, with writers on both servers, then read etcd`, results[0], results[1]);

    const { entries, common } = await widgets.uvip.published(old.uvip);
    console.log();
    say(
      `uvip also publishes the StorageVersion ${widgets.uvip.group}.widgets: the servers encode ` +
        `${entries.join(' and ')}, so the common version is ${common}.`,
    );
  },
};
