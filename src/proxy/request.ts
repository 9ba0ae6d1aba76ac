import { asksForOwnView, discoveryDocument, type DiscoveryDocument } from '../discovery/paths.ts';
import type { CurrentCredentials } from '../credentials/credentials.ts';
import { APISERVER_HEADER, HOP_HEADER, OLD_HOP_HEADER } from '../http/protocol.ts';
import type { CurrentRules } from '../credentials/header-rules.ts';
import { identify, needsVouching, type Identity, type Trust } from './identity/identify.ts';
import { classify } from '../kube/request-info.ts';
import { Refusal } from '../kube/status.ts';
import type { RouteRequest, Route } from '../routing/route.ts';
import { CLIENT_VERSION_HEADER, clientVersion } from '../routing/version.ts';
import type { RequestBody } from './body.ts';
import type { Exchange } from './server/exchange.ts';

/** An exchange, and what uvip has worked out about it. */
export interface ApiRequest extends RouteRequest {
  readonly exchange: Exchange;
  readonly identity: Identity;
  readonly document: DiscoveryDocument | undefined;
  /** It changes nothing, so it may be sent twice. An upgrade is no read: exec comes as a GET too. */
  readonly isRead: boolean;
  readonly userAgent: string | undefined;
  body: RequestBody | undefined;
  /** A server closed its HTTP/2 connection before taking it, so further tries use HTTP/1.1. */
  avoidsHttp2: boolean;
  /** Its latest route. */
  route: Route | undefined;
  /** When it could first have been sent on, and when it last was. */
  readyAt: number;
  sentAt: number | undefined;
  /** Under which the audit log has its latest attempt. */
  auditId: string | undefined;
  /** The first `Warning` in its latest answer, which is where an apiserver says that the version is deprecated. */
  warning: string | undefined;
  readonly timing: Timing;
}

/** Where a request has spent its time, in milliseconds. */
export interface Timing {
  queueMs: number;
  /** Finding out which server keeps its fields. */
  checkMs: number;
  gateMs: number;
  upstreamMs: number;
}

export function newTiming(): Timing {
  return { queueMs: 0, checkMs: 0, gateMs: 0, upstreamMs: 0 };
}

/** Starts timing a stage, and gives the function that ends it. The stage isn't charged for time that an inner stage has counted. */
export function startStage(timing: Timing, stage: 'checkMs' | 'gateMs'): () => void {
  const uncounted = () => performance.now() - timing.checkMs - timing.gateMs - timing.upstreamMs;
  const started = uncounted();
  return () => void (timing[stage] += uncounted() - started);
}

/** What it takes to tell who a request is from. */
export interface Authentication {
  readonly credentials: CurrentCredentials;
  readonly rules: CurrentRules;
}

const CONTROLLER_MANAGER = /^(?:kube|cloud)-controller-manager\//;
/** The first choice in `Accept` asks for the object as another kind, such as a Table. */
const PARTIAL = /^[^,]*;as=/;
const TARGET = /^\/[!-~\x80-\xff]*$/;
const BROKEN_ESCAPE = /^[^?]*%(?![0-9a-f]{2})/i;

/** Far beyond any real request. Each segment, escape and parameter costs CPU before anyone is authenticated. */
const MAX_PATH_BYTES = 16 * 1024;
const MAX_PARAMETERS = 10_000;

/** Throws a Refusal if its identity can't be passed on, or it makes no sense. */
export function inspect(exchange: Exchange, authentication: Authentication): ApiRequest {
  const identity = identify(exchange, exchange.connection.certificate, trustOf(authentication));
  const { method, target, headers, upgrade } = exchange;
  if (target.length > MAX_PARAMETERS) checkSize(target);
  if (!TARGET.test(target) || method === 'CONNECT') {
    throw new Refusal(400, 'bad-request', "the request's target must be a path, without spaces or control characters");
  }
  // Over HTTP/2 the apiserver would reset the stream, which looks like a failure of the server.
  if (BROKEN_ESCAPE.test(target)) throw new Refusal(400, 'bad-request', "the request's path has a broken % escape");
  let stated: string | undefined;
  let userAgent: string | undefined;
  let pinned: string | undefined;
  let accept: string | undefined;
  let hopped = false;
  for (let i = 0; i < headers.length; i += 2) {
    const name = headers[i];
    const value = headers[i + 1] as string;
    if (name === 'user-agent') userAgent ??= value;
    else if (name === 'accept') accept ??= value;
    else if (name === CLIENT_VERSION_HEADER) stated = stated === undefined ? value : `${stated},${value}`;
    else if (name === APISERVER_HEADER) pinned ??= value;
    else if (name === HOP_HEADER || name === OLD_HOP_HEADER) hopped ||= value === 'true';
  }
  const info = classify(method, target);
  const isRead = (method === 'GET' || method === 'HEAD') && upgrade === undefined;
  const document = isRead && !info.isResource ? discoveryDocument(info) : undefined;
  return {
    exchange,
    identity,
    info,
    document,
    isRead,
    hopped,
    pinned: hopped ? undefined : pinned,
    client: clientVersion(stated, userAgent),
    ownView: document !== undefined && asksForOwnView(accept),
    partial: accept !== undefined && PARTIAL.test(accept),
    userAgent,
    vouched: needsVouching(identity),
    fromControllerManager: CONTROLLER_MANAGER.test(userAgent ?? ''),
    body: undefined,
    avoidsHttp2: false,
    route: undefined,
    readyAt: performance.now(),
    sentAt: undefined,
    auditId: undefined,
    warning: undefined,
    timing: newTiming(),
  };
}

function trustOf({ credentials, rules }: Authentication): Trust {
  const { clientCa, frontProxyCa, proxyPair, serving, apiserver } = credentials;
  const proxyLeaf = proxyPair.current.leaf;
  const clusterLeaf = (apiserver.current.pair ?? serving.current).leaf;
  return {
    clientCa: { own: clientCa.current, published: rules.authorities?.client, known: clusterLeaf },
    frontProxyCa: { own: frontProxyCa.current, published: rules.authorities?.frontProxy, known: proxyLeaf },
    rules: rules.current,
    proxyLeaf,
  };
}

function checkSize(target: string): void {
  const mark = target.indexOf('?');
  if ((mark < 0 ? target.length : mark) > MAX_PATH_BYTES) {
    throw new Refusal(414, 'target-too-large', `the request's path is over ${MAX_PATH_BYTES} bytes`);
  }
  if (target.split('&', MAX_PARAMETERS + 1).length > MAX_PARAMETERS) {
    throw new Refusal(414, 'target-too-large', `the request's query has over ${MAX_PARAMETERS} parameters`);
  }
}
