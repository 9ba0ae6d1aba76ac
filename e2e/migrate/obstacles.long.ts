// Several CRDs at once, and what can stand in a migration's way, with the StorageVersion API off.
import t from 'tap';
import { startCluster } from '../../testing/index.ts';
import { startWebhook } from '../../testing/stand-ins/webhook.ts';
import { MIXED_STORAGE } from './built-ins.ts';
import { obstacles } from './obstacles.ts';
import { several } from './several.ts';

const cluster = await startCluster(t, { ...MIXED_STORAGE, storageVersionApi: false });
const webhook = await startWebhook(t, cluster);

several(t, cluster);
obstacles(t, cluster, webhook);
