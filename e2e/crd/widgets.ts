// A CRD with two versions, for a test to change and write to.
import type { Endpoint, RequestOptions, Response } from '../harness/index.ts';

export const CRDS = '/apis/apiextensions.k8s.io/v1/customresourcedefinitions';
export const STORAGE_VERSIONS = '/apis/internal.apiserver.k8s.io/v1alpha1/storageversions';
const MERGE_PATCH = { 'content-type': 'application/merge-patch+json' };

export interface Shape {
  storage?: string;
  /** `v1` is always served. */
  served?: string[];
  /** More fields of `spec`. */
  fields?: string[];
}

export class Widgets {
  readonly group: string;
  readonly name: string;
  readonly crdPath: string;
  readonly storageVersionPath: string;
  /** What every later definition keeps. */
  readonly #base: Shape & { conversion?: object };

  /** Each `label` gives a group, and so a CRD, of its own. */
  constructor(label: string, base: Shape & { conversion?: object } = {}) {
    this.group = `${label}.example.com`;
    this.name = `widgets.${this.group}`;
    this.crdPath = `${CRDS}/${this.name}`;
    this.storageVersionPath = `${STORAGE_VERSIONS}/${this.group}.widgets`;
    this.#base = base;
  }

  definition(shape: Shape = {}) {
    const { storage = 'v1', served = ['v2'], fields = [], conversion } = { ...this.#base, ...shape };
    const properties = Object.fromEntries(
      ['via', 'stamp', 'after', ...fields].map((field) => [field, { type: 'string' }]),
    );
    const schema = { openAPIV3Schema: { type: 'object', properties: { spec: { type: 'object', properties } } } };
    const versions = ['v1', 'v2'].map((name) => ({
      name,
      served: name === 'v1' || served.includes(name),
      storage: name === storage,
      schema,
    }));
    return {
      apiVersion: 'apiextensions.k8s.io/v1',
      kind: 'CustomResourceDefinition',
      metadata: { name: this.name },
      spec: { group: this.group, scope: 'Cluster', names: { plural: 'widgets', kind: 'Widget' }, versions, conversion },
    };
  }

  path(name = '', version = 'v1'): string {
    return `/apis/${this.group}/${version}/widgets${name && `/${name}`}`;
  }

  etcdKey(name = ''): string {
    return `/registry/${this.group}/widgets/${name}`;
  }

  object(name: string, spec: object = {}) {
    return { apiVersion: `${this.group}/v1`, kind: 'Widget', metadata: { name }, spec };
  }

  install(endpoint: Endpoint, options?: RequestOptions): Promise<Response> {
    return endpoint.request(CRDS, { method: 'POST', body: this.definition(), ...options });
  }

  change(endpoint: Endpoint, shape: Shape, options?: RequestOptions): Promise<Response> {
    const body = { spec: { versions: this.definition(shape).spec.versions } };
    return endpoint.request(this.crdPath, { method: 'PATCH', headers: MERGE_PATCH, body, ...options });
  }

  /** Creates or changes an object. Unlike a POST, this doesn't sleep for 2 s under a new CRD. */
  apply(endpoint: Endpoint, name: string, spec: object = { stamp: crypto.randomUUID() }): Promise<Response> {
    const headers = { 'content-type': 'application/apply-patch+yaml' };
    const body = this.object(name, spec);
    return endpoint.request(`${this.path(name)}?fieldManager=e2e`, { method: 'PATCH', headers, body });
  }

  /** The version in each apiserver's entry, and the common one. */
  async published(endpoint: Endpoint): Promise<{ entries: string[]; common?: string }> {
    const { status } = await endpoint.get(this.storageVersionPath);
    const entries = (status.storageVersions ?? []).map((entry) => bareVersion(entry.encodingVersion));
    return { entries, common: status.commonEncodingVersion && bareVersion(status.commonEncodingVersion) };
  }
}

export function bareVersion(apiVersion: string): string {
  return apiVersion.split('/')[1];
}

/** Throws unless a CRD change succeeded with no warning, which is when the promises apply. */
export function confirmed(response: Response): Response {
  const { status, headers, text } = response;
  if (status >= 300 || headers.warning) throw new Error(`the CRD change got ${status}: ${headers.warning ?? text}`);
  return response;
}
