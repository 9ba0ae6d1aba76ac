/**
 * What an apiserver's discovery document must look like to be merged. Every field that is merged or written as protobuf
 * is checked here. Check with `v.is` and keep the original: a parsed copy loses unknown fields and the order of keys.
 */
import * as v from 'valibot';
import { GroupsSchema } from '../kube/api-discovery.ts';
import { isObject, jsonObject } from '../runtime/json.ts';

// Go writes an empty list or pointer as null.
const text = v.nullish(v.string());
const list = (item: v.GenericSchema) => v.nullish(v.array(item));

const serverAddressByClientCIDRs = list(jsonObject({ clientCIDR: text, serverAddress: text }));

const apiGroupFields = {
  name: v.string(),
  versions: list(jsonObject({ groupVersion: v.string(), version: v.string() })),
  preferredVersion: v.nullish(jsonObject({ groupVersion: text, version: text })),
  serverAddressByClientCIDRs,
};

const apiResource = jsonObject({
  name: v.string(),
  singularName: text,
  namespaced: v.nullish(v.boolean()),
  group: text,
  version: text,
  kind: text,
  verbs: list(v.string()),
  shortNames: list(v.string()),
  categories: list(v.string()),
  storageVersionHash: text,
});

function document(kind: string, fields: v.ObjectEntries): v.GenericSchema {
  return jsonObject({ kind: v.literal(kind), apiVersion: text, ...fields });
}

export const DOCUMENT_SCHEMAS = {
  APIGroupDiscoveryList: document('APIGroupDiscoveryList', {
    metadata: v.nullish(jsonObject({ selfLink: text, resourceVersion: text, continue: text })),
    items: GroupsSchema,
  }),
  APIVersions: document('APIVersions', { versions: v.array(v.string()), serverAddressByClientCIDRs }),
  APIGroupList: document('APIGroupList', { groups: v.array(jsonObject(apiGroupFields)) }),
  APIGroup: document('APIGroup', apiGroupFields),
  APIResourceList: document('APIResourceList', { groupVersion: v.string(), resources: v.array(apiResource) }),
};

export type Kind = keyof typeof DOCUMENT_SCHEMAS;

export const OpenApiIndexSchema = jsonObject({
  paths: v.pipe(v.unknown(), v.check(isObject), v.record(v.string(), jsonObject({ serverRelativeURL: v.string() }))),
});
