/** A 404 tells the garbage collector that an owner is gone, so none passes while the resource may be served elsewhere. */
import type { Cluster } from '../cluster/cluster.ts';
import { firstHeader } from '../http/headers.ts';
import type { Reply } from '../http/reply.ts';
import { unavailable, whoServes } from '../routing/route.ts';
import type { Attempt } from './forward.ts';

/** The message of a Status without `details.name`. It appears as is in JSON, YAML, protobuf and CBOR. */
const NO_SUCH_RESOURCE = Buffer.from('the server could not find the requested resource');

/** Whether a 404 may mean "I don't serve this" rather than "that object doesn't exist". */
export function isDoubtful({ status, headers, body }: Reply, { request: { info, document } }: Attempt): boolean {
  if (status !== 404) return false;
  if (!info.isResource) return document !== undefined;
  // These relay whatever a pod or service says.
  if (info.verb === 'proxy' || info.subresource === 'proxy') return false;
  return (
    body.length === 0 ||
    body.includes(NO_SUCH_RESOURCE) ||
    !firstHeader(headers, 'content-type')?.startsWith('application/')
  );
}

/** Whether a doubtful 404 stands. If not, another server has the resource. Throws a Refusal if that can't be known yet. */
export async function confirmNotFound({ request, route, backend }: Attempt, cluster: Cluster): Promise<boolean> {
  // The server may have been replaced by another release since it was read.
  if (route.fromCatalog && !(await backend.catalog.refresh())) return false;

  const view = cluster.view();
  const serving = request.info.isResource ? whoServes(view, request.info) : undefined;
  // A server also answers so for a resource that it has, if the path's shape is wrong.
  if (serving?.kind === 'built-in')
    return route.fromCatalog && serving.servers.some(({ id }) => id === route.server.id);
  if (!view.complete) throw unavailable('not-synced');
  return true;
}
