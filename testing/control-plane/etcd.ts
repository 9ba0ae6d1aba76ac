import { join } from 'node:path';
import { Daemon, withFlags } from './daemon.ts';
import { PORTS, type Site } from './site.ts';
import { tool } from '../tools.ts';

export interface EtcdEntry {
  key: string;
  value: Buffer;
  createRevision: number;
  modRevision: number;
}

const base64 = (text: string) => Buffer.from(text).toString('base64');

export class Etcd extends Daemon {
  readonly url: string;
  readonly dataDir: string;
  readonly #peerUrl: string;

  constructor(site: Site) {
    super('etcd', join(site.dir, 'etcd.log'));
    const host = site.newAddress();
    this.url = `http://${host}:${PORTS.etcd}`;
    this.#peerUrl = `http://${host}:${PORTS.etcdPeer}`;
    this.dataDir = join(site.dir, 'etcd');
  }

  async start(): Promise<void> {
    const flags = {
      'data-dir': this.dataDir,
      'listen-client-urls': this.url,
      'advertise-client-urls': this.url,
      'listen-peer-urls': this.#peerUrl,
      'initial-advertise-peer-urls': this.#peerUrl,
      'initial-cluster': `default=${this.#peerUrl}`,
      // The data survives a killed process, which is all that a test does to it.
      'unsafe-no-fsync': 'true',
      // This etcd is too old to report progress when asked, and a watch without a resourceVersion waits 3 s for that.
      'experimental-watch-progress-notify-interval': '1s',
      logger: 'zap',
    };
    this.spawn([tool('etcd'), ...withFlags(flags, [])]);
    await this.until('to be ready', () => this.revision());
  }

  /** Every key that starts with `prefix`, now or at an earlier revision. */
  list(prefix: string, revision?: number): Promise<EtcdEntry[]> {
    const end = prefix.slice(0, -1) + String.fromCharCode(prefix.charCodeAt(prefix.length - 1) + 1);
    return this.#entries({ key: base64(prefix), range_end: base64(end), revision });
  }

  async get(key: string, revision?: number): Promise<EtcdEntry | undefined> {
    const [entry] = await this.#entries({ key: base64(key), revision });
    return entry;
  }

  async revision(): Promise<number> {
    const { header } = await this.#range({ key: base64('/') });
    return Number(header.revision);
  }

  async #entries(query: object): Promise<EtcdEntry[]> {
    const { kvs = [] } = await this.#range(query);
    return kvs.map((entry: Record<string, string>) => ({
      key: Buffer.from(entry.key, 'base64').toString(),
      value: Buffer.from(entry.value ?? '', 'base64'),
      createRevision: Number(entry.create_revision),
      modRevision: Number(entry.mod_revision),
    }));
  }

  async #range(query: object): Promise<any> {
    const options = { method: 'POST', body: JSON.stringify(query), signal: AbortSignal.timeout(30_000) };
    const response = await fetch(`${this.url}/v3/kv/range`, options);
    if (!response.ok) throw new Error(`etcd answered ${response.status}: ${await response.text()}`);
    return response.json();
  }
}
