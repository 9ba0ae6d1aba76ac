/** Requests for the local apiserver that the CRD write gate has a say in. */
import { CONFIRM_HEADER } from '../crd/confirmation.ts';
import type { Caller, WriteGate } from '../crd/ports.ts';
import { firstHeader, headerBytes } from '../http/headers.ts';
import type { Reply } from '../http/reply.ts';
import type { RequestInfo } from '../kube/request-info.ts';
import { Refusal } from '../kube/status.ts';
import { isBuiltIn } from '../routing/kubernetes-groups.ts';
import { forward, sendAsCaller, type Attempt } from './forward.ts';
import { TransferFailure, type Relay, type Streamed } from './relay.ts';
import type { ApiRequest } from './request.ts';

type Gate = Pick<WriteGate, 'admit' | 'changeCrd' | 'confirmCrd'>;

/** Undefined if the gate has no say in this request. */
export function throughGate(attempt: Attempt, gate: Gate): Promise<Reply | Streamed> | undefined {
  if (asksForConfirmation(attempt)) return changeCrd(attempt, gate);
  // After a hop, the peer's own gate applies.
  if (!attempt.route.server.local) return undefined;
  if (changesCrd(attempt)) return changeCrd(attempt, gate);
  return mayWriteCustomResource(attempt) ? writeThroughGate(attempt, gate) : undefined;
}

function isAboutCrds({ resource, group }: RequestInfo): boolean {
  return resource === 'customresourcedefinitions' && group === 'apiextensions.k8s.io';
}

function asksForConfirmation({ request: { info, exchange, isRead } }: Attempt): boolean {
  if (!isAboutCrds(info) || info.verb !== 'get' || !isRead) return false;
  return firstHeader(exchange.headers, CONFIRM_HEADER) !== undefined;
}

export function changesCrd(attempt: Attempt): boolean {
  const { info } = attempt.request;
  const changes = info.verb === 'create' || info.verb === 'update' || info.verb === 'patch';
  return (changes && isAboutCrds(info)) || asksForConfirmation(attempt);
}

export function mayWriteCustomResource({ request: { info, exchange }, route }: Attempt): boolean {
  return info.isResource && exchange.method !== 'GET' && exchange.method !== 'HEAD' && !isBuiltIn(info, route.server);
}

export async function changeCrd(attempt: Attempt, gate: Gate): Promise<Reply> {
  const { info, exchange, body } = attempt.request;
  const { target, headers } = exchange;
  const whole = (await body?.readWhole()) ?? Buffer.alloc(0);
  const request = { info, target, headers, body: whole, send: sendAsCaller(attempt) };
  return info.verb === 'get' ? gate.confirmCrd(request) : gate.changeCrd(request);
}

export async function writeThroughGate(attempt: Attempt, gate: Pick<WriteGate, 'admit'>): Promise<Reply | Streamed> {
  const { request } = attempt;
  const { info, exchange, body } = request;
  const wholeSent = () => body?.complete ?? true;
  let relay: Relay | undefined;
  let interrupted = false;

  const admitted = gate.admit({
    info,
    bytes: (body?.bytes ?? 0) + exchange.target.length + headerBytes(exchange.headers),
    caller: callerOf(request),
    onAbandon: (listener) => exchange.onClose(listener),
    interrupt() {
      interrupted = !wholeSent();
      if (interrupted) relay?.giveUp(new Error('its body stalled at a closed write gate'));
    },
  });
  const admission = admitted instanceof Promise ? await admitted : admitted;

  let released = false;
  const release: typeof admission.release = (outcome) => {
    if (!released) admission.release(outcome);
    released = true;
  };
  try {
    return await forward(attempt, {
      outlivesClient: wholeSent,
      onHead: (status) => release({ status }),
      onRelay: (made) => (relay = made),
    });
  } catch (error) {
    // The apiserver stores nothing from a body that breaks off.
    release(error instanceof TransferFailure && error.sent && wholeSent() ? 'unknown' : 'unsent');
    if (!interrupted) throw error;
    throw new Refusal(
      503,
      'body-too-slow',
      "the request's body stalled while its CRD's storage version changed; try again",
    );
  }
}

function callerOf({ identity, exchange }: ApiRequest): Caller {
  const { address } = exchange.connection;
  switch (identity.kind) {
    case 'certificate':
      return { kind: identity.kind, address, key: identity.subject.commonName };
    case 'front-proxy':
      return { kind: identity.kind, address, key: identity.user };
    case 'token':
      return { kind: identity.kind, address, key: identity.token };
    case 'anonymous':
      return { kind: identity.kind, address, key: '' };
  }
}
