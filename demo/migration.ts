import { Gadgets } from '../testing/fixtures/gadgets.ts';
import { confirmed } from '../testing/fixtures/widgets.ts';
import { runUvip } from '../testing/programs/uvip.ts';
import { say, show, type Story } from './stage.ts';

const OBJECTS = 50;

export const migrationStory: Story = {
  title: 'One command migrates the stored objects, and the old version can go',
  async tell({ cluster, old, upgraded }) {
    const gadgets = await new Gadgets('demo').prepare(old.uvip, OBJECTS);
    const inEtcd = async () =>
      Object.entries(await gadgets.inEtcd(cluster))
        .map(([version, count]) => `${count} objects as ${version}`)
        .join(' and ');
    say(`The storage version of ${gadgets.name} is now v2, but etcd holds ${await inEtcd()}.`);

    const args = ['migrate', `crd/${gadgets.name}`, '--clean-managed-fields=v1'];
    const { code, stdout, stderr } = await runUvip(old.uvip.kubeconfig(), args);
    if (code !== 0) throw new Error(stderr);
    show(`$ uvip ${args.join(' ')}`, stderr + stdout);

    confirmed(await gadgets.change(old.uvip, { storage: 'v2', listed: ['v2'] }));
    const readable = await gadgets.read(upgraded.uvip);
    console.log();
    say(`etcd holds ${await inEtcd()}. With v1 removed from the CRD, ${readable.length} of ${OBJECTS} still read.`);
  },
};
