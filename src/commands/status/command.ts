import { METHODS } from 'node:http';
import { readDiscovery } from '../../cluster/backend/read-discovery.ts';
import { SIDECAR_PATH_PREFIX } from '../../http/protocol.ts';
import { hasStatus, type KubeClient } from '../../kube/client.ts';
import { STORAGE_VERSIONS_PATH, type StorageVersion } from '../../kube/storage-version.ts';
import { clientVersion, parseVersion, type ClientVersion } from '../../routing/version.ts';
import { assess, unreplaced, type StorageVersions } from './assessment.ts';
import { explain } from './explanation.ts';
import { listLeases } from '../../cluster/leases/list.ts';
import { sidecarViews } from './sidecar-views.ts';
import { observeNodes, withRetries } from './node-status.ts';
import { printable, printableJson } from '../terminal.ts';
import { assessmentText, explanationText } from './text.ts';
import { errorMessage } from '../../runtime/log.ts';
import { defineCommand } from '../define-command.ts';
import { defaulted, optional, toggle, type Values, type ValueType } from '../flags/parse.ts';
import { operatorClient, operatorFlags } from '../operator-client.ts';
import { duration, integer, oneOf } from '../flags/value-types.ts';

/** Apart from 1, so that a script can tell "no" from "couldn't ask". */
const NO_EXIT_CODE = 3;

const version: ValueType<ClientVersion | undefined> = {
  placeholder: 'VERSION',
  parse(value) {
    if (!parseVersion(value)) throw new Error('expected a Kubernetes version, such as 1.34 or v1.34.3');
    return clientVersion(value, undefined);
  },
};

const flags = {
  ...operatorFlags,
  output: { ...defaulted(oneOf('text', 'json'), 'text', 'The form of the output.'), short: 'o' },
  timeout: defaulted(duration, '15s', 'How long to wait for every Lease to be renewed. Each is due every 10 s.'),
  apiservers: optional(
    integer(1, 1000),
    'How many apiservers there should be. Fewer is not safe. With that many alive, silent ones count as replaced.',
  ),
  route: toggle(false, 'Instead of the verdict, say where each sidecar would send the request METHOD PATH, and why.'),
  'client-version': optional(version, "With --route, the client's version, as in X-Kubernetes-Client-Version."),
};

export const status = defineCommand({
  name: 'status',
  operands: '[--route METHOD PATH]',
  summary: 'Say whether it is safe to take an apiserver down, or where a request would go',
  details:
    'It believes only Leases that it sees renewed, which takes about 10 s. It exits with 0 if it is safe,\n' +
    `${NO_EXIT_CODE} if it isn't, and 1 if it couldn't find out. With --route, ${NO_EXIT_CODE} means that some node has no server for it.`,
  flags,
  check: checkOperands,
  async run(values, operands, signal) {
    try {
      const { yes, data, text } = await answer(values, operands, signal);
      console.log(values.output === 'json' ? printableJson(data) : text);
      return yes ? 0 : NO_EXIT_CODE;
    } catch (error) {
      // It may quote a server.
      throw new Error(printable(errorMessage(error)), { cause: error });
    }
  },
});

function checkOperands(values: Partial<Values<typeof flags>>, operands: readonly string[]): string[] {
  if (!values.route) {
    const strays = operands.map((operand) => `unexpected argument ${JSON.stringify(operand)}`);
    return values['client-version'] ? [...strays, '--client-version needs --route'] : strays;
  }
  if (operands.length !== 2) return ['--route needs a method and a path, as in --route GET /api/v1/pods'];
  const [method = '', path = ''] = operands;
  const problems: string[] = [];
  if (!METHODS.includes(method.toUpperCase())) problems.push(`${JSON.stringify(method)} is not an HTTP method`);
  if (!/^\/[!-~]*$/.test(path)) problems.push(`the path ${JSON.stringify(path)} must start with / and be URL-encoded`);
  if (path.startsWith(SIDECAR_PATH_PREFIX))
    problems.push(`${SIDECAR_PATH_PREFIX} is each sidecar's own, and isn't routed`);
  return problems;
}

async function answer(
  values: Values<typeof flags>,
  [method = '', target = '']: readonly string[],
  signal: AbortSignal,
) {
  const client = await operatorClient(values);
  // These come first, so that what is said about health is as recent as it can be.
  const storageVersions = await listStorageVersions(client, signal);
  const discovery = values.route
    ? await withRetries(() => readDiscovery(client, undefined, signal), signal)
    : undefined;
  const nodes = await observeNodes(() => listLeases(client, signal), values.timeout, signal);

  if (!discovery) {
    const data = assess(nodes, storageVersions, values.apiservers);
    return { yes: data.safe, data, text: assessmentText(data) };
  }
  const question = { method: method.toUpperCase(), target, client: values['client-version'] };
  const all = sidecarViews(nodes, storageVersions.items, discovery.sharedKeys);
  const data = explain(question, unreplaced(nodes, values.apiservers), all);
  const yes = data.routes.length > 0 && data.routes.every(({ to }) => to.length > 0);
  return { yes, data, text: explanationText(data) };
}

/** The verdict doesn't depend on them, so it is given without. */
async function listStorageVersions(client: KubeClient, signal: AbortSignal): Promise<StorageVersions> {
  try {
    const { items } = await client.json<{ items: StorageVersion[] | null }>({ path: STORAGE_VERSIONS_PATH, signal });
    return { items: items ?? [], unknown: null };
  } catch (error) {
    const off = 'the StorageVersion API is off on the server that answered.';
    return { items: [], unknown: hasStatus(error, 404) ? off : errorMessage(error) };
  }
}
