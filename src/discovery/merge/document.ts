import * as v from 'valibot';
import { Refusal } from '../../kube/status.ts';
import type { Server, View } from '../../routing/view.ts';
import { parseJson } from '../../runtime/json.ts';
import type { Form } from '../encoding/accept.ts';
import type { CatalogUnion } from './catalog-union.ts';
import type { DiscoveryDocument } from '../paths.ts';
import { mergeAggregated, type GroupDiscoveryList } from './aggregated.ts';
import { mergeApiVersions, mergeGroup, mergeGroupList, mergeResourceList } from './legacy.ts';
import type { ApiGroup, ApiGroupList, ApiResourceList, ApiVersions } from './legacy.ts';
import { mergeOpenApiIndex, type OpenApiIndex } from './openapi.ts';
import { DOCUMENT_SCHEMAS, OpenApiIndexSchema } from '../schema.ts';

export interface MergeInput {
  readonly document: DiscoveryDocument;
  readonly view: View;
  readonly union: CatalogUnion;
  readonly server: Server;
  readonly form: Form;
  /** The server's own answer, in JSON. Undefined for its 404 to a group or group version. */
  readonly body: Buffer | undefined;
}

/** The document as the cluster serves it, or undefined if nobody does. Throws a Refusal if `body` is garbled. */
export function merge({ document, view, union, server, form, body }: MergeInput): object | undefined {
  // Until every server is synced, a version that no catalog has may yet be served.
  const dropLeftovers = view.complete && server.catalog !== undefined;
  if (form !== 'legacy') {
    const live = parse<GroupDiscoveryList>(body, DOCUMENT_SCHEMAS.APIGroupDiscoveryList);
    return mergeAggregated(live, document.kind === 'core-root', union, dropLeftovers);
  }
  switch (document.kind) {
    case 'core-root':
      return mergeApiVersions(parse<ApiVersions>(body, DOCUMENT_SCHEMAS.APIVersions), union);
    case 'groups-root':
      return mergeGroupList(parse<ApiGroupList>(body, DOCUMENT_SCHEMAS.APIGroupList), union, dropLeftovers);
    case 'group': {
      const blank = { kind: 'APIGroup', apiVersion: 'v1', name: document.group };
      if (!body && !union.isBuiltInGroup(document.group)) return undefined;
      return mergeGroup(body ? parse<ApiGroup>(body, DOCUMENT_SCHEMAS.APIGroup) : blank, union, dropLeftovers);
    }
    case 'resources': {
      const { group, version } = document;
      const served = union.resources(group, version);
      if (body) return mergeResourceList(parse<ApiResourceList>(body, DOCUMENT_SCHEMAS.APIResourceList), served);
      const blank = {
        kind: 'APIResourceList',
        apiVersion: 'v1',
        groupVersion: group ? `${group}/${version}` : version,
      };
      return served.length > 0 ? mergeResourceList(blank, served) : undefined;
    }
    case 'openapi-index':
      return mergeOpenApiIndex(parse<OpenApiIndex>(body, OpenApiIndexSchema), view, server);
    case 'openapi':
      throw new Error('an OpenAPI document comes whole from one server');
  }
}

/** Clients take what is missing from discovery as gone, so a document that can't be read in full isn't used at all. */
export function garbled(): Refusal {
  return new Refusal(503, 'garbled-discovery', "the apiserver's discovery document could not be read");
}

function parse<T>(body: Buffer | undefined, schema: v.GenericSchema): T {
  const value = parseJson(body?.toString() ?? '');
  if (!v.is(schema, value)) throw garbled();
  return value as T;
}
