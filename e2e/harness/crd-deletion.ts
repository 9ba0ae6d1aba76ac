import type { Endpoint } from './endpoint.ts';
import { eventually } from './eventually.ts';

/**
 * Waits until a CRD that someone deletes has gone. Each apiserver finalizes it, and when their writes conflict they can
 * all give up until their next resync, five minutes later. Any change to the CRD starts them again.
 */
export async function crdGone(endpoint: Endpoint, path: string): Promise<void> {
  let sightings = 0;
  await eventually(`${path} to go`, async () => {
    const { status, json } = await endpoint.request(path);
    if (json?.metadata?.deletionTimestamp && ++sightings % 20 === 0) {
      await endpoint.patch(path, { metadata: { labels: { nudge: String(sightings) } } });
    }
    return status === 404;
  });
}
