import { randomUUID } from 'node:crypto';
import type { Credentials } from '../../credentials/credentials.ts';
import type { Kubeconfig } from '../../credentials/kubeconfig.ts';
import type { HostPort } from '../../http/address.ts';
import { HOP_HEADER, SIDECAR_USER } from '../../http/protocol.ts';
import type { HeaderRules } from '../../identity/header-rules.ts';
import { createClient, type Endpoint, type KubeClient } from '../../kube/client.ts';
import { Waker } from '../../runtime/wait.ts';
import { errorMessage, type Logger } from '../../runtime/log.ts';
import type { Destination, Link } from '../../upstream/link.ts';
import { Upstream } from '../../upstream/upstream.ts';
import { VERSION } from '../../version.ts';
import { FrontProxyCheck } from './front-proxy-check.ts';
import { DiscoveryPoller } from './discovery-poller.ts';
import { HealthLog } from './health-log.ts';
import { probe, PROBE_TIMEOUT_MS, type Probe } from './readyz-probe.ts';

export interface BackendOptions {
  readonly id: string;
  /** A peer's sidecar. Undefined for the local apiserver, whose address is in the kubeconfig. */
  readonly address: HostPort | undefined;
  readonly credentials: Credentials;
  readonly rules: () => HeaderRules;
  readonly log: Logger;
  readonly onChange: () => void;
}

/** The name that only the cluster's apiservers have a certificate for. */
const PEER_NAME = 'kubernetes.default.svc';
const PROBE_INTERVAL_MS = { local: 2000, peer: 3000, unhealthy: 300 };
/** After this many silent probes in a row, streams that would otherwise hang for ever are cut. */
const SILENCES_BEFORE_CUT = 3;
/** A starting apiserver refuses everyone until it has loaded RBAC. One that goes on refusing is merely strict. */
const REFUSALS_ARE_NORMAL_MS = 15_000;

/** Watches one server: whether it is up, what it serves, and whether it takes uvip's word. */
export class Backend {
  readonly address: HostPort | undefined;
  readonly upstream: Upstream;
  /** With uvip's own credentials. */
  readonly client: KubeClient;
  /** As a front proxy, for a peer's own endpoint. */
  readonly sidecarClient: KubeClient;
  readonly catalog: DiscoveryPoller;
  readonly frontProxy: FrontProxyCheck;
  /** Undefined until the first probe has ended. */
  state: 'ready' | 'unready' | 'down' | undefined;
  /** Counts the times that the apiserver may have restarted. */
  epoch = 0;
  /** Names the running process. A peer's is what its sidecar says. */
  incarnation: string | undefined;

  readonly #options: BackendOptions;
  readonly #log: HealthLog;
  readonly #waker = new Waker();
  #kubeconfig: Kubeconfig;
  #silences = 0;
  #lastProbeFailed = false;
  #rejectsUs = false;
  #refusedSince: number | undefined;

  constructor(options: BackendOptions) {
    const { address, credentials, rules, log, onChange } = options;
    this.#options = options;
    this.address = address;
    this.incarnation = address ? undefined : randomUUID();
    this.#kubeconfig = credentials.kubeconfig.current;
    this.#log = new HealthLog(log);
    const pairs = { own: this.#kubeconfig.pair, proxy: credentials.proxyPair.current };
    this.upstream = new Upstream(this.#destination(), pairs, {
      onConnectError: (error) => this.#onConnectError(error),
      onHangUp: () => this.#onHangUp(),
    });
    this.client = createClient(
      () => this.ownEndpoint(),
      () => this.inOutage,
    );
    this.sidecarClient = createClient(() =>
      this.#endpoint(this.upstream.vouching, rules().send.username, SIDECAR_USER),
    );
    this.catalog = new DiscoveryPoller({ client: this.client, canRead: () => this.state === 'ready', log, onChange });
    this.frontProxy = new FrontProxyCheck({
      ...options,
      upstream: this.upstream,
      clientOn: (link) => createClient(() => this.#endpoint(link)),
      inOutage: () => this.state !== 'ready',
      // The local apiserver's health endpoints are served even when it isn't ready.
      canAsk: () => this.state === 'ready' || (this.state === 'unready' && !address),
    });
  }

  /** The local apiserver serves built-ins even if uvip's own credentials can't read it. A peer must have been read. */
  get healthy(): boolean {
    return this.state === 'ready' && (this.address ? this.catalog.fresh : this.catalog.tried) && this.frontProxy.tried;
  }

  /** Whether the first look at it has come to any result. */
  get settled(): boolean {
    return this.state === 'ready' ? this.catalog.tried && this.frontProxy.tried : this.state !== undefined;
  }

  /** uvip's own calls are bound to fail, and the log says why. */
  get inOutage(): boolean {
    return this.state !== 'ready' || this.#rejectsUs;
  }

  ownEndpoint(link = this.upstream.own): Endpoint {
    const { token } = this.#kubeconfig;
    return this.#endpoint(link, ...(token ? ['authorization', `Bearer ${token}`] : []));
  }

  async run(signal: AbortSignal): Promise<void> {
    await Promise.all([this.#probeOften(signal), this.catalog.run(signal), this.frontProxy.run(signal)]);
    this.upstream.close();
  }

  /** A request to it has failed. */
  suspect(): void {
    this.#waker.wake();
  }

  /** Its Lease says that it has restarted or changed, which probes may have missed. */
  restarted(): void {
    this.epoch++;
    this.catalog.invalidate();
    this.frontProxy.recheck();
    this.#waker.wake();
  }

  /** Credentials or header rules have changed. */
  reconfigure(): void {
    const kubeconfig = this.#options.credentials.kubeconfig.current;
    if (kubeconfig !== this.#kubeconfig) {
      this.#kubeconfig = kubeconfig;
      this.upstream.reconfigure(this.#destination(), kubeconfig.pair);
    }
    this.frontProxy.recheck();
  }

  async #probeOften(signal: AbortSignal): Promise<void> {
    const clients = {
      own: createClient(() => this.ownEndpoint(this.upstream.probing)),
      anonymous: createClient(() => this.#endpoint(this.upstream.plain)),
    };
    const pause = new Waker();
    while (!signal.aborted) {
      const started = performance.now();
      try {
        const result = await probe(clients, this.address && this.#options.id, signal);
        this.#silences = 0;
        this.#lastProbeFailed = false;
        this.#rejectsUs = result.rejectsUs;
        if (this.address) this.#sawIncarnation(result);
        else if (result.state !== 'down') this.#log.credentials(result.rejectsUs);
        this.#record(result);
      } catch (error) {
        if (!signal.aborted) this.#noAnswer(error, started);
      }
      // Failing requests wake this loop, and mustn't make it spin.
      await pause.sleep(50, signal);
      const kind = this.address ? 'peer' : 'local';
      await this.#waker.sleep(PROBE_INTERVAL_MS[this.state === 'ready' ? kind : 'unhealthy'], signal);
    }
  }

  #noAnswer(error: unknown, started: number): void {
    const silent = performance.now() - started > PROBE_TIMEOUT_MS * 0.9;
    // A peer's answers may all be its sidecar's refusals, so they don't outweigh a silence.
    const answersClients = this.upstream.lastAnswerAt > started && !(silent && this.address);
    const firstBreak = !silent && !this.#lastProbeFailed;
    this.#lastProbeFailed = true;
    if (this.state === 'ready' && (answersClients || firstBreak)) {
      // It is slow, or one connection broke. The next probe will tell.
      this.#silences = 0;
      return this.suspect();
    }
    const silence = new Error('it has stopped answering');
    this.#record({ state: 'down', cause: errorMessage(silent ? silence : error) });
    if (!silent) return;
    this.upstream.giveUpWaitingReads(silence);
    if (++this.#silences >= SILENCES_BEFORE_CUT) this.upstream.cutConnections(silence);
  }

  #onConnectError(error: NodeJS.ErrnoException): void {
    if (this.state === 'down') return;
    // Other failures may be uvip's own, such as running out of ports.
    if (error.code === 'ECONNREFUSED') this.#record({ state: 'down', cause: errorMessage(error) });
    else this.suspect();
  }

  /** An apiserver can restart between two probes, and before 1.35 its Lease doesn't show it. */
  #onHangUp(): void {
    if (!this.address) this.#record({ state: 'down', cause: 'it closed its connections' });
    this.suspect();
  }

  #sawIncarnation({ state, incarnation }: Probe & { incarnation: string | undefined }): void {
    // It is about to be recorded as down anyway, and with a better cause.
    if (state === 'down') return;
    const restarted = this.incarnation !== undefined && this.incarnation !== incarnation;
    if (restarted) this.#record({ state: 'down', cause: 'it has restarted' });
    this.incarnation = incarnation;
  }

  #record(result: Probe): void {
    const now = performance.now();
    this.#refusedSince = result.state === 'refused' ? (this.#refusedSince ?? now) : undefined;
    const strict = now - (this.#refusedSince ?? now) > REFUSALS_ARE_NORMAL_MS;
    const state = result.state === 'refused' ? (strict ? 'ready' : 'unready') : result.state;
    if (state === 'ready') this.#log.healthy();
    else if (result.state !== 'ready') this.#log.unhealthy(result.cause, now);
    if (state === this.state) return;

    this.state = state;
    if (state === 'down') {
      // What comes back may be another release, with other flags.
      this.epoch++;
      this.incarnation = this.address ? undefined : randomUUID();
      this.catalog.forget();
      this.frontProxy.forget();
    } else {
      this.catalog.invalidate();
      this.frontProxy.recheck();
    }
    this.#options.onChange();
  }

  #destination(): Destination {
    const { server, serverName, authorities } = this.#kubeconfig;
    return this.address
      ? { address: this.address, serverName: PEER_NAME, authorities }
      : { address: server, serverName, authorities };
  }

  /** The hop header keeps a peer, or Kubernetes' own peer proxy, from passing the call on. */
  #endpoint(link: Link, ...headers: string[]): Endpoint {
    return { dispatcher: link.pool, headers: ['user-agent', `uvip/${VERSION}`, HOP_HEADER, 'true', ...headers] };
  }
}
