// What the steps need of a cluster, whichever suite has made it, and the operator's machine beside that cluster.
import { existsSync, mkdirSync, readFileSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { parse } from 'yaml';
import type { Site } from '../../testing/control-plane/site.ts';
import { Endpoint, ROOT } from '../../testing/index.ts';
import { operatorShell, UVIP } from './shell.ts';

export const PATIENCE = { timeout: 300_000, interval: 2000 };

export interface RunOptions {
  input?: unknown;
  env?: object;
}

export interface Node {
  readonly name: string;
  /** Runs shell commands as the node's root. Gives the output, or throws. */
  run(commands: string, options?: RunOptions): Promise<string>;
}

export abstract class Cluster {
  readonly dir: string;
  /** The operator's home folder. */
  readonly home: string;
  /** The command line of `uvip`. */
  readonly uvip = [...UVIP];
  /** Whether the cluster runs on an emulated processor, where a starting apiserver slows every request down to seconds. */
  abstract readonly isEmulated: boolean;
  abstract readonly nodes: Node[];
  /** Every address at which a client reaches the API. */
  abstract readonly addresses: string[];
  abstract readonly busyboxImage: string;

  constructor(dir: string) {
    this.dir = dir;
    this.home = join(dir, 'operator');
    if (!existsSync(this.home)) this.makeHome();
  }

  /** The path of an admin's kubeconfig for the balancer or the virtual IP. */
  abstract kubeconfig(): string;

  /** A client for that address, or else for the kubeconfig's, and the admin's certificate. */
  connect(address?: string) {
    const { clusters, users } = parse(readFileSync(this.kubeconfig(), 'utf8'));
    const [{ cluster }] = clusters;
    const { hostname, port } = new URL(cluster.server);
    const [cert, key] = ['client-certificate-data', 'client-key-data'].map((name) => atob(users[0].user[name]));
    const site = { ca: { cert: atob(cluster['certificate-authority-data']) }, users: { admin: { cert, key } } };
    return { endpoint: new Endpoint(site as Site, address ?? hostname, Number(port)), admin: { cert, key } };
  }

  /** Runs shell commands on the operator's machine. Gives the output, or throws. */
  run(commands: string, { input, env }: RunOptions = {}): Promise<string> {
    const log = join(this.dir, 'operator-commands.log');
    const variables = { ROOT, HOME: this.home, KUBECONFIG: this.kubeconfig(), ...env };
    return operatorShell(`cd\n${commands}`, { input, env: variables, log }, this.uvip);
  }

  protected makeHome(): void {
    mkdirSync(this.home, { mode: 0o700 });
    symlinkSync(join(ROOT, 'charts'), join(this.home, 'charts'));
  }
}
