import type { Credentials } from '../credentials/credentials.ts';
import type { HostPort } from '../http/address.ts';
import { AuthorityCheck } from '../identity/authority-check.ts';
import type { HeaderRulesSource } from '../identity/header-rules.ts';
import { createClient, type KubeClient } from '../kube/client.ts';
import { Informer } from '../kube/informer.ts';
import { belongsToCrd, STORAGE_VERSIONS_PATH, type StorageVersion } from '../kube/storage-version.ts';
import type { RouteOptions } from '../routing/route.ts';
import type { Server, View } from '../routing/view.ts';
import { sleep } from '../runtime/wait.ts';
import { ErrorLogger, type Logger } from '../runtime/log.ts';
import { LeaseInformer } from './leases/informer.ts';
import { apiserverId, LEASES_PATH, sidecarLeaseName, type ApiserverIdentity } from './leases/format.ts';
import { Backend } from './backend/backend.ts';
import { LeaseRenewer } from './leases/renewer.ts';
import { PeerTracker, type PeerSummary } from './peers/tracker.ts';
import { formatReport } from './leases/report.ts';
import { ViewBuilder } from './view-builder.ts';

export interface ClusterOptions {
  readonly hostname: string;
  readonly advertised: HostPort;
  readonly memoryMs: number;
  readonly updateRouting: RouteOptions['updateRouting'];
  readonly credentials: Credentials;
  readonly rules: HeaderRulesSource;
  readonly log: Logger;
}

const TICK_MS = 1000;
const TICKS_PER_CHORES = 5;

/** Runs the watchers of Leases, servers and StorageVersion objects, and publishes a view whenever one has news. */
export class Cluster {
  readonly localClient: KubeClient;
  readonly storageVersions: Informer<StorageVersion, StorageVersion>;

  readonly #options: ClusterOptions;
  readonly #id: string;
  readonly #local: Backend;
  readonly #peers: PeerTracker;
  readonly #leases: LeaseInformer;
  readonly #renewer: LeaseRenewer;
  /** Goes through a peer while the local apiserver is down, so that the view stays current. */
  readonly #client: KubeClient;
  readonly #builder: ViewBuilder;
  readonly #nameless: ErrorLogger;
  readonly #viewListeners: (() => void)[] = [];
  readonly #storageVersionListeners: ((name?: string) => void)[] = [];
  #view: View;
  #viewEpoch = 0;
  #source: Backend | undefined;
  #ownIdentity: ApiserverIdentity | undefined;
  #departed: string[] = [];
  #running = false;

  constructor(options: ClusterOptions) {
    const { hostname, advertised, memoryMs, log } = options;
    this.#options = options;
    this.#id = apiserverId(hostname);
    this.#local = this.#createBackend(this.#id, undefined);
    this.localClient = this.#local.client;
    this.#client = createClient(
      () => (this.#source ?? this.#local).ownEndpoint(),
      () => this.#local.inOutage,
    );
    this.#peers = new PeerTracker({
      memoryMs,
      log,
      startBackend: (id, address, signal) => {
        const backend = this.#createBackend(id, address);
        void backend.run(signal);
        return backend;
      },
    });
    const onChange = () => this.#update();
    this.#leases = new LeaseInformer(this.#client, log, onChange);
    const report = () => formatReport(this.#view, { obstacle: this.obstacle, updateRouting: options.updateRouting });
    const self = { id: this.#id, hostname, address: advertised };
    this.#renewer = new LeaseRenewer({ ...self, client: this.#client, report, log, onChange });
    this.storageVersions = new Informer({
      client: this.localClient,
      log,
      path: STORAGE_VERSIONS_PATH,
      optional: true,
      project: ({ metadata: { name, uid, resourceVersion, ownerReferences }, status }) => ({
        metadata: { name, uid, resourceVersion, ownerReferences },
        status,
      }),
      onChange: (name) => this.#onStorageVersion(name),
    });
    this.#nameless = new ErrorLogger(
      log.child({ hostname }),
      'the local apiserver has no identity Lease under this hostname: set --hostname-override',
      "found the local apiserver's identity Lease",
    );
    this.#builder = new ViewBuilder({ id: this.#id, hostname }, () => this.storageVersions.items?.values() ?? []);
    this.#view = this.#builder.build({ local: this.#local, announced: false, peers: undefined, leasesCurrent: false });
  }

  view(): View {
    return this.#view;
  }

  backend(server: Server): Backend | undefined {
    return server.local ? this.#local : this.#peers.backend(server.id);
  }

  /** The first look at the cluster is over: synced with every peer tried, or the local apiserver isn't there. */
  get settled(): boolean {
    if (!this.#local.healthy) return this.#local.settled;
    const read = this.#view.synced && this.#view.local.healthy && this.#options.rules.current.complete;
    return read && this.#peers.backends().every((peer) => peer.settled);
  }

  /** Why the sidecar can't serve every kind of caller, if it can't. */
  get obstacle(): string | undefined {
    const { synced, servers } = this.#view;
    if (!synced) return 'the Leases and the local apiserver have not been read';
    if (!this.#options.rules.current.complete) return "the apiservers' request header settings have not been read";
    if (!this.#renewer.written) return "the sidecar's Lease has not been written";
    if (!servers.some((server) => server.healthy)) return 'no apiserver is healthy';
    if (!servers.some((server) => server.healthy && server.takesOurWord))
      return 'no apiserver accepts the front-proxy pair';
    return undefined;
  }

  localEpoch(): number {
    return this.#local.epoch;
  }

  sidecarClient(serverId: string): KubeClient | undefined {
    return this.#peers.backend(serverId)?.sidecarClient;
  }

  savedCrdDigest(): string | undefined {
    return this.#renewer.crdDigest;
  }

  saveCrdDigest(digest: string): void {
    this.#renewer.setCrdDigest(digest);
  }

  onViewChange(listener: () => void): void {
    this.#viewListeners.push(listener);
  }

  onStorageVersionChange(listener: (name?: string) => void): void {
    this.#storageVersionListeners.push(listener);
  }

  async run(signal: AbortSignal): Promise<void> {
    const { credentials, rules } = this.#options;
    const reconfigure = () => [this.#local, ...this.#peers.backends()].forEach((backend) => backend.reconfigure());
    credentials.onChange(reconfigure);
    this.#running = true;
    const probing = this.#local.run(signal);
    // Until the apiserver is up, each of the others would only log the same failure.
    while (this.#local.state !== 'ready' && !signal.aborted) await sleep(20, signal);
    await Promise.all([
      probing,
      rules.run(this.#client, reconfigure, signal),
      this.#leases.run(signal),
      this.#renewer.run(signal),
      this.storageVersions.run(signal),
      this.#tick(signal),
    ]);
    this.#running = false;
    this.#peers.stop();
  }

  /** Time alone changes who is running or remembered. */
  async #tick(signal: AbortSignal): Promise<void> {
    const { credentials, rules, log } = this.#options;
    const authorities = new AuthorityCheck(credentials, log);
    for (let ticks = 1; !signal.aborted; ticks++) {
      await sleep(TICK_MS, signal);
      this.#update();
      this.#renewer.checkReport();
      if (ticks % TICKS_PER_CHORES !== 0) continue;
      if (rules.data) authorities.review(rules.data);
      if (this.#ownIdentity) this.#nameless.clear();
      else if (this.#view.synced) this.#nameless.report(`no Lease is named ${this.#id}`);
      for (const id of this.#departed) {
        // A failure is tried again next time.
        await this.#client
          .send({ method: 'DELETE', path: `${LEASES_PATH}/${sidecarLeaseName(id)}`, signal })
          .catch(() => {});
      }
    }
  }

  #createBackend(id: string, address: HostPort | undefined): Backend {
    const { credentials, rules, log } = this.#options;
    return new Backend({
      id,
      address,
      credentials,
      rules: () => rules.current,
      log: log.child({ peer: address ? id : 'local' }),
      onChange: () => this.#update(),
    });
  }

  #onStorageVersion(name: string | undefined): void {
    const object = name === undefined ? undefined : this.storageVersions.items?.get(name);
    if (!object || !belongsToCrd(object)) {
      this.#builder.storageVersionsChanged();
      this.#update();
    }
    for (const listener of this.#storageVersionListeners) listener(name);
  }

  #update(): void {
    if (!this.#running) return;
    const peers = this.#updatePeers();
    this.#chooseSource();
    this.#renewer.setCatalog(this.#local.catalog.reading?.catalog);

    const before = this.#view;
    const { announced } = this.#renewer;
    const view = this.#builder.build(
      { local: this.#local, announced, peers, leasesCurrent: this.#leases.current },
      before,
    );
    if (view === before && this.#viewEpoch === this.#local.epoch) return;
    this.#view = view;
    this.#viewEpoch = this.#local.epoch;
    // A restart may have switched the API on or off.
    if (view.local.healthy && !before.local.healthy && before.synced) this.storageVersions.relist();
    for (const listener of this.#viewListeners) listener();
  }

  #updatePeers(): PeerSummary | undefined {
    const leases = this.#leases.snapshot();
    if (!leases) return undefined;
    const { identities, records } = leases;
    const identity = identities.get(this.#id) ?? this.#ownIdentity;
    if (this.#ownIdentity && identity?.holder !== this.#ownIdentity.holder) this.#local.restarted();
    this.#ownIdentity = identity;
    this.#renewer.saw(records.get(this.#id));
    identities.delete(this.#id);
    records.delete(this.#id);

    const trustworthy = this.#leases.current && this.#source?.healthy === true;
    const peers = this.#peers.update({ identities, records, trustworthy }, performance.now());
    this.#departed = trustworthy ? peers.departed : [];
    return peers;
  }

  #chooseSource(): void {
    const earlier = this.#source;
    const candidates = [this.#local, ...this.#peers.backends()].filter((backend) => backend.healthy);
    this.#source = earlier && !this.#local.healthy && candidates.includes(earlier) ? earlier : candidates[0];
    // The watches may be hanging on a server that has frozen.
    if (this.#source && this.#source !== earlier && this.#view.synced) this.#leases.relist();
  }
}
