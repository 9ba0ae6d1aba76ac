/** What sidecars say to each other about CRD changes. Releases are mixed in an upgrade: unknown fields are ignored. */
import type { Reply } from '../../http/reply.ts';
import { Refusal } from '../../kube/status.ts';
import { isGatedName } from '../crd.ts';

export const PROTOCOL_PATH = '/uvip/v1/crds';
/** A hold ends by itself this long after it was last asked for. */
export const HOLD_TTL_MS = 5000;
const MAX_WAIT_MS = 60_000;

export type Operation = 'hold' | 'release' | 'settle';

export interface Question {
  readonly crd: string;
  /** For `hold` and `release`: names one change's hold. */
  readonly id?: string;
  /** How long the answer may take before it is `waiting`. */
  readonly waitMs?: number;
  /** For `settle`: the CRD's generation before the change. */
  readonly sinceGeneration?: number;
}

export interface Answer {
  /**
   * - `done`: finished, or its apiserver is down and the gate will stay shut until it has caught up.
   * - `waiting`: not yet; ask again.
   * - `unheld`: finished, but the storage version changed while the gate was open.
   * - `disabled`: it runs without the write gate.
   * - `forbidden`: it may not read CRDs.
   */
  readonly state: 'done' | 'waiting' | 'unheld' | 'disabled' | 'forbidden';
}

/** The holds of the changes that one sidecar is making. */
export interface HoldList {
  readonly holds: readonly { readonly crd: string; readonly id: string }[];
}

export interface Responder {
  answer(operation: Operation, question: Question): Promise<Answer>;
  holds(): HoldList;
}

export async function serveProtocol(responder: Responder, method: string, path: string, body: Buffer): Promise<Reply> {
  const route = `${method} ${path.split('?')[0]}`;
  if (route === `GET ${PROTOCOL_PATH}/holds`) return jsonReply(responder.holds());
  const operation = (['hold', 'release', 'settle'] as const).find((name) => route === `POST ${PROTOCOL_PATH}/${name}`);
  if (operation === undefined) throw new Refusal(404, 'sidecar_protocol', 'no such sidecar operation');
  return jsonReply(await responder.answer(operation, parseQuestion(operation, body)));
}

function parseQuestion(operation: Operation, body: Buffer): Question {
  const invalid = (problem: string) => new Refusal(400, 'sidecar_protocol', problem);
  let fields: Record<string, unknown>;
  try {
    fields = { ...(JSON.parse(body.toString()) as object) };
  } catch {
    throw invalid('the body is not JSON');
  }
  const { crd, id, waitMs = 0, sinceGeneration } = fields;
  if (typeof crd !== 'string' || !isGatedName(crd)) throw invalid('"crd" is not the name of a CRD');
  if (typeof waitMs !== 'number' || waitMs < 0) throw invalid('"waitMs" is not a duration');
  if (sinceGeneration !== undefined && typeof sinceGeneration !== 'number') {
    throw invalid('"sinceGeneration" is not a number');
  }
  const question = { crd, waitMs: Math.min(waitMs, MAX_WAIT_MS), sinceGeneration };
  if (operation === 'settle') return question;
  if (typeof id !== 'string' || id === '' || id.length > 64) throw invalid('"id" is not 1 to 64 characters');
  return { ...question, id };
}

function jsonReply(value: unknown): Reply {
  return { status: 200, headers: ['content-type', 'application/json'], body: Buffer.from(JSON.stringify(value)) };
}
