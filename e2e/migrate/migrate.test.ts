// With the StorageVersion API off, as in most clusters. migrate.long.ts has it on.
import t from 'tap';
import { startCluster } from '../../testing/index.ts';
import { startWebhook } from '../../testing/stand-ins/webhook.ts';
import { builtIns, MIXED_STORAGE } from './built-ins.ts';
import { obstacles } from './obstacles.ts';
import { promises } from './promises.ts';
import { several } from './several.ts';

const cluster = await startCluster(t, { ...MIXED_STORAGE, storageVersionApi: false });
const webhook = await startWebhook(t, cluster);

several(t, cluster);
obstacles(t, cluster, webhook);
builtIns(t, cluster);
promises(t, cluster);
