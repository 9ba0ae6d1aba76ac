/** Whether mutating admission can see a rewrite, and so turn it into a change. */
import type { V1RuleWithOperations } from '@kubernetes/client-node';
import { hasStatus } from '../../kube/client.ts';
import type { GroupResource } from './resource.ts';
import type { Session } from './session.ts';

/** A webhook configuration or a policy. */
interface Mutator {
  readonly webhooks?: readonly { readonly rules?: V1RuleWithOperations[] }[];
  readonly spec?: { readonly matchConstraints?: { readonly resourceRules?: V1RuleWithOperations[] } };
}

const MUTATORS = [
  'v1/mutatingwebhookconfigurations',
  ...['v1', 'v1beta1', 'v1alpha1'].map((version) => `${version}/mutatingadmissionpolicies`),
];
const ANYTHING = { apiGroups: ['*'], operations: ['*'], resources: ['*/*'] };

/** The rules of all mutating webhooks and policies. What can't be read is taken to match everything. */
export async function readMutatingRules({ client, signal }: Session): Promise<V1RuleWithOperations[]> {
  async function read(collection: string): Promise<V1RuleWithOperations[]> {
    try {
      const path = `/apis/admissionregistration.k8s.io/${collection}`;
      const { items } = await client.json<{ items: Mutator[] | null }>({ path, signal });
      return (items ?? []).flatMap(
        ({ webhooks = [], spec }) =>
          spec?.matchConstraints?.resourceRules ?? webhooks.flatMap(({ rules = [] }) => rules),
      );
    } catch (error) {
      return hasStatus(error, 404) ? [] : [ANYTHING];
    }
  }
  return (await Promise.all(MUTATORS.map(read))).flat();
}

/** Versions, selectors and conditions are left out, since a needless match only costs a dry run. */
export function matchesUpdate(rule: V1RuleWithOperations, { group, plural }: GroupResource, subresource: string) {
  const is = (wanted: string) => (pattern: string) => pattern === '*' || pattern === wanted;
  const namesResource = (pattern: string) => {
    const [resource = '', part = ''] = pattern.split('/');
    return is(plural)(resource) && is(subresource)(part);
  };
  const { operations = [], apiGroups = [], resources = [] } = rule;
  return operations.some(is('UPDATE')) && apiGroups.some(is(group)) && resources.some(namesResource);
}
