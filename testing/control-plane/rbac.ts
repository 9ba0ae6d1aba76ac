import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { parse } from 'yaml';
import type { Endpoint } from '../clients/endpoint.ts';
import { ROOT } from '../tools.ts';

const GROUP = 'rbac.authorization.k8s.io';

/** Gives a user these rules, in one namespace or everywhere. The role and its binding are named after the user. */
export async function grant(endpoint: Endpoint, user: string, rules: object[], namespace?: string): Promise<void> {
  const kind = namespace ? 'Role' : 'ClusterRole';
  const scope = namespace ? `/namespaces/${namespace}` : '';
  const roles = `/apis/${GROUP}/v1${scope}/${kind.toLowerCase()}`;
  const metadata = { name: user };
  await endpoint.create(`${roles}s`, { metadata, rules });
  await endpoint.create(`${roles}bindings`, {
    metadata,
    roleRef: { apiGroup: GROUP, kind, name: user },
    subjects: [{ apiGroup: GROUP, kind: 'User', name: user }],
  });
}

/** Gives the user `uvip` the rules that the chart installs, and no more. */
export async function grantSidecarRights(endpoint: Endpoint): Promise<void> {
  const rules = parse(readFileSync(join(ROOT, 'charts/uvip/files/rbac-rules.yaml'), 'utf8'));
  await grant(endpoint, 'uvip', rules.cluster);
  await grant(endpoint, 'uvip', rules.kubeSystem, 'kube-system');
}
