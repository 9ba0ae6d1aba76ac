/** The output for people. */
import type { Assessment, ServerStatus } from './assessment.ts';
import type { Explanation } from './explanation.ts';
import { printable, table } from '../terminal.ts';

const indented = (lines: readonly string[]) => lines.map((line) => `  ${line}`);

function paragraphs(...blocks: (readonly string[])[]): string {
  return blocks
    .filter((lines) => lines.length > 0)
    .map((lines) => lines.map(printable).join('\n'))
    .join('\n\n');
}

export function assessmentText(assessment: Assessment): string {
  const { apiservers, safe, problems } = assessment;
  return paragraphs(
    table([['APISERVER', 'VERSION', 'HEALTH', 'SIDECAR', 'ADDRESS'], ...apiservers.map(serverRow)]),
    resources(assessment),
    ...apiservers.map((server) => cost(server, apiservers)),
    storage(assessment),
    safe ? ['SAFE to take one apiserver down.'] : ['NOT SAFE to take an apiserver down:', ...indented(problems)],
  );
}

function serverRow({ hostname, version, gitVersion, health, sidecar, address }: ServerStatus): string[] {
  const release = gitVersion?.startsWith(`v${version}.`) ? gitVersion : `${gitVersion} as ${version}`;
  return [hostname, version === null ? 'unknown' : release, health, sidecar, address ?? '-'];
}

function resources({ apiservers, partlyServed }: Assessment): string[] {
  const unknown = apiservers.filter(({ version }) => version === null).map(({ hostname }) => hostname);
  const caveat = unknown.length > 0 ? [`No sidecar has said what these serve: ${unknown.join(', ')}.`] : [];
  if (partlyServed.length > 0) {
    const rows = partlyServed.map(({ resource, servedBy }) => [resource, servedBy.join(', ')]);
    return ['Resources that only some serve:', ...indented(table(rows)), ...caveat];
  }
  return caveat.length > 0 || apiservers.length < 2 ? caveat : ['Every apiserver serves the same resources.'];
}

function cost(server: ServerStatus, apiservers: readonly ServerStatus[]): string[] {
  const { hostname, unavailableWhileDown } = server;
  if (unavailableWhileDown.length === 0) return [];
  if (!apiservers.some((other) => other !== server && other.health === 'healthy')) {
    return [`While ${hostname} is down, uvip has no healthy server left, and everything answers 503.`];
  }
  return [`While ${hostname} is down, these answer 503:`, ...indented(unavailableWhileDown)];
}

function storage({ storageVersions: { unknown, disagreeing } }: Assessment): string[] {
  if (unknown !== null) return [`Storage versions were not compared: ${unknown}`];
  if (disagreeing.length === 0) return ['No storage versions disagree.'];
  const rows = disagreeing.map(({ name, encodings }) => [
    name,
    encodings.map(({ hostname, version }) => `${hostname}: ${version}`).join(', '),
  ]);
  return ["Storage versions that disagree (don't migrate these yet):", ...indented(table(rows))];
}

export function explanationText({ method, path, clientVersion, routes }: Explanation): string {
  const rows = routes.map(({ through, to, refused, reason, why }) => [
    through,
    refused === null ? to.join(' or ') || 'unknown' : String(refused),
    reason,
    why,
  ]);
  const warnings = new Set(routes.flatMap(({ warning }) => (warning === null ? [] : `Warning: ${warning}`)));
  return paragraphs(
    [`${method} ${path}, from a client ${clientVersion === null ? 'with no version' : `of ${clientVersion}`}`],
    table([['THROUGH', 'GOES TO', 'REASON', 'WHY'], ...rows]),
    [...warnings],
  );
}
