import { Refusal } from '../../kube/status.ts';
import type { Server, View } from '../../routing/view.ts';
import type { Form } from '../encoding/accept.ts';
import type { CatalogUnion } from './catalog-union.ts';
import type { DiscoveryDocument } from '../paths.ts';
import { mergeAggregated, type GroupDiscoveryList } from './aggregated.ts';
import { mergeApiVersions, mergeGroup, mergeGroupList, mergeResourceList } from './legacy.ts';
import type { ApiGroup, ApiGroupList, ApiResourceList, ApiVersions } from './legacy.ts';
import { mergeOpenApiIndex, type OpenApiIndex } from './openapi.ts';
import { conforms, isObject, MESSAGES, type Kind } from '../schema.ts';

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
  // While a server is unread, a version that no catalog has may yet be served.
  const dropLeftovers = view.complete && server.catalog !== undefined;
  if (form !== 'legacy') {
    const live = parse<GroupDiscoveryList>(body, 'APIGroupDiscoveryList');
    return mergeAggregated(live, document.kind === 'core-root', union, dropLeftovers);
  }
  switch (document.kind) {
    case 'core-root':
      return mergeApiVersions(parse<ApiVersions>(body, 'APIVersions'), union);
    case 'groups-root':
      return mergeGroupList(parse<ApiGroupList>(body, 'APIGroupList'), union, dropLeftovers);
    case 'group': {
      const blank = { kind: 'APIGroup', apiVersion: 'v1', name: document.group };
      if (!body && !union.isBuiltInGroup(document.group)) return undefined;
      return mergeGroup(body ? parse<ApiGroup>(body, 'APIGroup') : blank, union, dropLeftovers);
    }
    case 'resources': {
      const { group, version } = document;
      const served = union.resources(group, version);
      if (body) return mergeResourceList(parse<ApiResourceList>(body, 'APIResourceList'), served);
      const blank = {
        kind: 'APIResourceList',
        apiVersion: 'v1',
        groupVersion: group ? `${group}/${version}` : version,
      };
      return served.length > 0 ? mergeResourceList(blank, served) : undefined;
    }
    case 'openapi-index':
      return mergeOpenApiIndex(parseIndex(body), view, server);
    case 'openapi':
      throw new Error('an OpenAPI document comes whole from one server');
  }
}

/** Clients take what is missing from discovery as gone, so a document that can't be read in full isn't used at all. */
export function garbled(): Refusal {
  return new Refusal(503, 'garbled-discovery', "the apiserver's discovery document could not be read");
}

function parse<T>(body: Buffer | undefined, kind: Kind): T {
  const value = parseObject(body);
  const typed = value.kind === kind && conforms(value.apiVersion ?? '', 'string');
  if (!typed || !conforms(value, MESSAGES[kind])) throw garbled();
  return value as T;
}

function parseIndex(body: Buffer | undefined): OpenApiIndex {
  const value = parseObject(body);
  const hasUrl = (entry: unknown) => isObject(entry) && typeof entry.serverRelativeURL === 'string';
  if (!isObject(value.paths) || !Object.values(value.paths).every(hasUrl)) throw garbled();
  return value as unknown as OpenApiIndex;
}

function parseObject(body: Buffer | undefined): Record<string, unknown> {
  let value: unknown;
  try {
    value = JSON.parse(body?.toString() ?? '');
  } catch {
    throw garbled();
  }
  if (!isObject(value)) throw garbled();
  return value;
}
