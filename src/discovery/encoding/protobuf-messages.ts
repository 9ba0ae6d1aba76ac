/** The protobuf field numbers of the discovery documents. Only for writing: ../schema.ts checks what is read. */
import type { Kind } from '../schema.ts';

export interface Field {
  /** Its number in Kubernetes' `generated.proto`. */
  readonly id: number;
  /** `verbs` is a list of strings in JSON, and a message that holds the list in protobuf. */
  readonly type: 'string' | 'boolean' | 'integer' | 'verbs' | Message;
  /** A pointer in Go: left out when absent. Kubernetes writes any other single field even when it is empty. */
  readonly pointer?: boolean;
  readonly repeated?: boolean;
}

/** By JSON name, in order of `id`. */
export type Message = Readonly<Record<string, Field>>;

const text = (id: number): Field => ({ id, type: 'string' });
const list = (id: number, type: Field['type']): Field => ({ id, type, repeated: true });

const groupVersionKind: Message = { group: text(1), version: text(2), kind: text(3) };

const subresourceDiscovery: Message = {
  subresource: text(1),
  responseKind: { id: 2, type: groupVersionKind, pointer: true },
  acceptedTypes: list(3, groupVersionKind),
  verbs: list(4, 'string'),
};

const resourceDiscovery: Message = {
  resource: text(1),
  responseKind: { id: 2, type: groupVersionKind, pointer: true },
  scope: text(3),
  singularResource: text(4),
  verbs: list(5, 'string'),
  shortNames: list(6, 'string'),
  categories: list(7, 'string'),
  subresources: list(8, subresourceDiscovery),
};

const objectMeta: Message = {
  name: text(1),
  generateName: text(2),
  namespace: text(3),
  selfLink: text(4),
  uid: text(5),
  resourceVersion: text(6),
  generation: { id: 7, type: 'integer' },
  creationTimestamp: { id: 8, type: {} },
};

const groupDiscovery: Message = {
  metadata: { id: 1, type: objectMeta },
  versions: list(2, { version: text(1), resources: list(2, resourceDiscovery), freshness: text(3) }),
};

const serverAddress: Message = { clientCIDR: text(1), serverAddress: text(2) };

const apiGroup: Message = {
  name: text(1),
  versions: list(2, { groupVersion: text(1), version: text(2) }),
  preferredVersion: { id: 3, type: { groupVersion: text(1), version: text(2) } },
  serverAddressByClientCIDRs: list(4, serverAddress),
};

const apiResource: Message = {
  name: text(1),
  namespaced: { id: 2, type: 'boolean' },
  kind: text(3),
  verbs: { id: 4, type: 'verbs', pointer: true },
  shortNames: list(5, 'string'),
  singularName: text(6),
  categories: list(7, 'string'),
  group: text(8),
  version: text(9),
  storageVersionHash: text(10),
};

export const MESSAGES: Record<Kind, Message> = {
  APIGroupDiscoveryList: {
    metadata: { id: 1, type: { selfLink: text(1), resourceVersion: text(2), continue: text(3) } },
    items: list(2, groupDiscovery),
  },
  APIVersions: { versions: list(1, 'string'), serverAddressByClientCIDRs: list(2, serverAddress) },
  APIGroupList: { groups: list(1, apiGroup) },
  APIGroup: apiGroup,
  APIResourceList: { groupVersion: text(1), resources: list(2, apiResource) },
};
