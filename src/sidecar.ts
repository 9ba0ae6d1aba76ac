/** Wires the sidecar together, starts its parts in order, and stops them in reverse. */
import { once, setMaxListeners } from 'node:events';
import { hostname } from 'node:os';
import { Registry } from 'prom-client';
import type { ServeOptions } from './commands/serve/flags.ts';
import { Cluster } from './cluster/cluster.ts';
import { createWriteGate } from './crd/write-gate.ts';
import { Credentials } from './credentials/credentials.ts';
import { MergedDiscovery } from './discovery/handler.ts';
import { formatHostPort } from './http/address.ts';
import { HeaderRulesSource } from './identity/header-rules.ts';
import { Handler } from './proxy/handler.ts';
import { Listener } from './server/listener.ts';
import { InFlight } from './proxy/in-flight.ts';
import { sleep } from './runtime/wait.ts';
import { createAdminServer } from './telemetry/admin.ts';
import { createLogger, errorMessage, type Logger } from './runtime/log.ts';
import { RequestMetrics } from './telemetry/request-metrics.ts';
import { registerProcessMetrics, registerStateMetrics } from './telemetry/state-metrics.ts';
import { VERSION } from './version.ts';

/** The longest that requests wait for the first look at the cluster. */
const START_UP_MS = 3000;
/** The apiserver's limit for a request. */
const DRAIN_MS = 60_000;
/** For clients to read their last answers and hang up. */
const LEAVE_MS = 2000;

/** Resolves after `stop` has aborted and the sidecar has drained. */
export async function runSidecar(options: ServeOptions, stop: AbortSignal): Promise<void> {
  const log = createLogger(options['log-level']);
  const { credentials, cluster, gate, inFlight, handler, listener, admin } = assemble(options, log);
  const { host, port } = options['admin-address'];
  const address = formatHostPort({ host: options['bind-address'], port: options['secure-port'] });
  await bind('--admin-address', once(admin.listen({ host: host || undefined, port }), 'listening'));
  await bind('--bind-address and --secure-port', listener.listen());
  // One client's bad luck with a library must not end everyone's watches.
  process.on('uncaughtException', (error) => log.error({ err: error, stack: error.stack }, 'unexpected error'));
  log.info({ version: VERSION, address, apiserver: cluster.view().local.id }, 'listening');

  const running = new AbortController();
  setMaxListeners(0, running.signal);
  const tasks = Promise.all([
    credentials.run(log, running.signal),
    cluster.run(running.signal),
    gate.run(running.signal),
  ]);
  handler.startingUp = firstLook(cluster).then(() => (handler.startingUp = undefined));
  // A task that fails has left the view stale, and a restart is the safe way on.
  if (!stop.aborted) await Promise.race([once(stop, 'abort'), tasks]);

  log.info('shutting down');
  handler.shuttingDown = true;
  await sleep(options['shutdown-delay-duration']);
  listener.close();
  await inFlight.drain(options['shutdown-watch-termination-grace-period'], DRAIN_MS);
  await listener.connections.untilIdleHaveLeft(LEAVE_MS);
  listener.destroy();
  running.abort();
  await tasks;
  admin.close().closeAllConnections();
  log.info('stopped');
}

function assemble(options: ServeOptions, log: Logger) {
  const registry = new Registry();
  const credentials = new Credentials(options);
  const rules = new HeaderRulesSource(
    {
      username: options['requestheader-username-headers'],
      uid: options['requestheader-uid-headers'],
      group: options['requestheader-group-headers'],
      extraPrefix: options['requestheader-extra-headers-prefix'],
      allowedNames: options['requestheader-allowed-names'],
    },
    log,
  );
  const cluster = new Cluster({
    hostname: options['hostname-override'] ?? hostname(),
    advertised: { host: options['advertise-address'] ?? options['bind-address'], port: options['secure-port'] },
    memoryMs: options['peer-memory'],
    updateRouting: options['update-routing'],
    credentials,
    rules,
    log,
  });
  const gate = createWriteGate({
    cluster,
    log,
    registry,
    enabled: options['crd-write-gate'],
    writeTimeoutMs: options['crd-write-timeout'],
    barrierTimeoutMs: options['crd-barrier-timeout'],
  });
  const discovery = new MergedDiscovery();
  const inFlight = new InFlight();
  const metrics = new RequestMetrics(registry);
  const updateRouting = options['update-routing'];
  const handler = new Handler({ credentials, cluster, rules, gate, discovery, inFlight, metrics, updateRouting, log });
  const listener = new Listener({
    address: { host: options['bind-address'], port: options['secure-port'] },
    credentials,
    tls: {
      minVersion: options['tls-min-version'],
      ciphers: options['tls-cipher-suites'].filter((name) => name !== undefined),
    },
    maxConnections: options['max-connections'],
    maxStreams: options['http2-max-streams-per-connection'],
    goawayChance: options['goaway-chance'],
    log,
    handle: (exchange) => void handler.handle(exchange),
  });

  const obstacle = () => (handler.shuttingDown ? 'shutting down' : cluster.obstacle);
  registerProcessMetrics(registry);
  registerStateMetrics(registry, {
    credentials,
    view: () => cluster.view(),
    ready: () => obstacle() === undefined,
    storageVersionApi: () => cluster.storageVersions.available,
    connections: () => listener.connections.size,
    inFlight: () => ({ request: inFlight.requests, watch: inFlight.watches.size, stream: inFlight.streams }),
    discoveryMerges: () => discovery.merges,
  });
  return { credentials, cluster, gate, inFlight, handler, listener, admin: createAdminServer(registry, obstacle) };
}

async function bind(flags: string, listening: Promise<unknown>): Promise<void> {
  try {
    await listening;
  } catch (error) {
    throw new Error(`${flags}: ${errorMessage(error)}`, { cause: error });
  }
}

async function firstLook(cluster: Cluster): Promise<void> {
  const deadline = performance.now() + START_UP_MS;
  while (!cluster.settled && performance.now() < deadline) await sleep(10);
}
