/** The shapes of the discovery documents. They serve both to check an upstream document and to write protobuf. */

export interface Field {
  /** Its number in Kubernetes' `generated.proto`. */
  readonly id: number;
  /** `verbs` is a list of strings in JSON, and a message that holds the list in protobuf. */
  readonly type: 'string' | 'boolean' | 'integer' | 'verbs' | Message;
  /**
   * `required`: garbled without it. `pointer`: left out of protobuf when absent; any other single field is written
   * even when empty, as Kubernetes does.
   */
  readonly rule?: 'required' | 'pointer';
  readonly repeated?: boolean;
}

/** By JSON name, in order of `id`. */
export type Message = Readonly<Record<string, Field>>;

const text = (id: number, rule?: Field['rule']): Field => ({ id, type: 'string', rule });
const list = (id: number, type: Field['type'], rule?: Field['rule']): Field => ({ id, type, rule, repeated: true });

const groupVersionKind: Message = { group: text(1), version: text(2), kind: text(3) };

const subresourceDiscovery: Message = {
  subresource: text(1, 'required'),
  responseKind: { id: 2, type: groupVersionKind, rule: 'pointer' },
  acceptedTypes: list(3, groupVersionKind),
  verbs: list(4, 'string'),
};

const resourceDiscovery: Message = {
  resource: text(1, 'required'),
  responseKind: { id: 2, type: groupVersionKind, rule: 'pointer' },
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
  versions: list(2, { version: text(1, 'required'), resources: list(2, resourceDiscovery), freshness: text(3) }),
};

const serverAddress: Message = { clientCIDR: text(1), serverAddress: text(2) };

const apiGroup: Message = {
  name: text(1, 'required'),
  versions: list(2, { groupVersion: text(1, 'required'), version: text(2, 'required') }),
  preferredVersion: { id: 3, type: { groupVersion: text(1), version: text(2) } },
  serverAddressByClientCIDRs: list(4, serverAddress),
};

const apiResource: Message = {
  name: text(1, 'required'),
  namespaced: { id: 2, type: 'boolean' },
  kind: text(3),
  verbs: { id: 4, type: 'verbs', rule: 'pointer' },
  shortNames: list(5, 'string'),
  singularName: text(6),
  categories: list(7, 'string'),
  group: text(8),
  version: text(9),
  storageVersionHash: text(10),
};

export const MESSAGES = {
  APIGroupDiscoveryList: {
    metadata: { id: 1, type: { selfLink: text(1), resourceVersion: text(2), continue: text(3) } },
    items: list(2, groupDiscovery, 'required'),
  },
  APIVersions: { versions: list(1, 'string', 'required'), serverAddressByClientCIDRs: list(2, serverAddress) },
  APIGroupList: { groups: list(1, apiGroup, 'required') },
  APIGroup: apiGroup,
  APIResourceList: { groupVersion: text(1, 'required'), resources: list(2, apiResource, 'required') },
} satisfies Record<string, Message>;

export type Kind = keyof typeof MESSAGES;

export function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

/** Fields that the schema doesn't know are allowed. */
export function conforms(value: unknown, type: Field['type']): boolean {
  if (type === 'string' || type === 'boolean') return typeof value === type;
  if (type === 'integer') return Number.isSafeInteger(value);
  if (type === 'verbs') return isListOf(value, 'string');
  if (!isObject(value)) return false;
  return Object.entries(type).every(([name, field]) => {
    const member = value[name];
    if (member === undefined || member === null) return field.rule !== 'required';
    return field.repeated ? isListOf(member, field.type) : conforms(member, field.type);
  });
}

function isListOf(value: unknown, type: Field['type']): boolean {
  return Array.isArray(value) && value.every((item) => conforms(item, type));
}
