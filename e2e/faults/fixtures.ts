// What the fault, upgrade, differential and soak runs share.
import type { Sidecar } from '../harness/sidecar.ts';

export const CRDS = '/apis/apiextensions.k8s.io/v1/customresourcedefinitions';
export const CONFIG_MAPS = '/api/v1/namespaces/default/configmaps';
export const NAMESPACE = '/api/v1/namespaces/default';
export const UNKNOWN = '/apis/nothing.example.com/v1/things';

/** A namespaced CRD of the kind Widget, with a status, and how to use it. */
export function widgets(group = 'example.com', versions = ['v1']) {
  const schema = { openAPIV3Schema: { type: 'object', 'x-kubernetes-preserve-unknown-fields': true } };
  const versionsStoring = (stored: string) =>
    versions.map((name) => ({ name, served: true, storage: name === stored, schema, subresources: { status: {} } }));
  return {
    crd: {
      metadata: { name: `widgets.${group}`, annotations: { 'api-approved.kubernetes.io': 'unapproved, a test' } },
      spec: {
        group,
        scope: 'Namespaced',
        names: { plural: 'widgets', kind: 'Widget' },
        versions: versionsStoring(versions[0]),
      },
    },
    crdPath: `${CRDS}/widgets.${group}`,
    path: `/apis/${group}/${versions[0]}/namespaces/default/widgets`,
    object: (name: string) => ({ apiVersion: `${group}/${versions[0]}`, kind: 'Widget', metadata: { name } }),
    storing: (version: string) => ({ spec: { versions: versionsStoring(version) } }),
  };
}

/** Gives a way to read the warnings and errors that a sidecar logs from now on, each as `message: cause`. */
export function warningsFromNow(sidecar: Sidecar): () => string[] {
  const before = sidecar.logs().length;
  return () =>
    sidecar
      .logs()
      .slice(before)
      .filter(({ level }) => level === 'warn' || level === 'error')
      .map(({ msg, err }) => (err ? `${msg}: ${err}` : msg));
}

/** The log lines that show a bug in uvip, whatever went wrong around it. */
export function bugsLogged(nodes: { sidecar: Sidecar }[]): unknown[] {
  const lines = nodes.flatMap(({ sidecar }) => sidecar.logs());
  return lines.filter(({ msg }) => msg === 'unexpected error' || msg === 'failed to handle a request');
}
