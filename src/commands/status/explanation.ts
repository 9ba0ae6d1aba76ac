/** Where each sidecar would send one request. This is what `uvip status --route -o json` prints. */
import { Refusal } from '../../kube/status.ts';
import { REASONS } from '../../routing/route.ts';
import { formatVersion } from '../../routing/version.ts';
import { sidecarOf } from './assessment.ts';
import { ask, type Question, type Standpoint } from './sidecar-views.ts';
import type { Finding } from './node-status.ts';

export interface Answer {
  /** The node at which the request arrives. */
  readonly through: string;
  /** Several take turns. None if it is refused, or if the sidecar hasn't reported. */
  readonly to: readonly string[];
  /** The status of uvip's refusal. */
  readonly refused: number | null;
  /** As in `uvip_requests_total`; or `no-sidecar`, or `no-report`. */
  readonly reason: string;
  readonly why: string;
  /** The `Warning` that the client gets. */
  readonly warning: string | null;
}

export interface Explanation {
  readonly method: string;
  readonly path: string;
  readonly clientVersion: string | null;
  readonly routes: readonly Answer[];
}

export function explain(question: Question, findings: readonly Finding[], all: readonly Standpoint[]): Explanation {
  const routes = findings.map((finding) => {
    const standpoint = all.find(({ view }) => view.local.id === finding.id);
    const blank = { through: finding.hostname, to: [], refused: null, warning: null };
    return { ...blank, ...(standpoint ? decision(standpoint, question) : withoutReport(finding)) };
  });
  const { method, target, client } = question;
  return { method, path: target, clientVersion: client ? formatVersion(client) : null, routes };
}

type Decision = Partial<Answer> & Pick<Answer, 'reason' | 'why'>;

function decision(standpoint: Standpoint, question: Question): Decision {
  const routes = ask(standpoint, question);
  if (routes instanceof Refusal) return { refused: routes.status, reason: routes.reason, why: routes.message };
  // Routes that take turns differ only in their server.
  const { reason = 'local', warning = null } = routes[0] ?? {};
  return { to: routes.map(({ server }) => server.hostname).sort(), reason, why: REASONS[reason], warning };
}

function withoutReport(finding: Finding): Decision {
  if (sidecarOf(finding) !== 'none') return { reason: 'no-report', why: 'its sidecar has not reported' };
  const to = finding.renewed ? [finding.hostname] : [];
  return { to, reason: 'no-sidecar', why: 'it has no sidecar, so nothing is routed' };
}
