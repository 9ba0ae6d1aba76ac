// A real kube-controller-manager with all its default controllers, and ways to see what they do.
import { randomUUID } from 'node:crypto';
import { eventually, type Cluster, type Daemon, type Endpoint } from '../index.ts';

export const CONFIG_MAPS = '/api/v1/namespaces/default/configmaps';

export function runAllControllers(
  cluster: Cluster,
  endpoint: Endpoint,
  version?: string,
  moreFlags: string[] = [],
): Daemon {
  const flags = ['--controllers=*', '--kube-api-qps=500', '--kube-api-burst=500', ...moreFlags];
  return cluster.runControllerManager(endpoint, { version, flags });
}

/** By its log: the controllers that have started, those whose caches have synced, and those that still wait. */
export function controllerStates(manager: Daemon) {
  const log = manager.output();
  // Before 1.33 the name is part of the message.
  const names = (message: string) =>
    [...log.matchAll(new RegExp(`${message}(?:".* controller="| for )([^"\\n]+)`, 'g'))].map(([, name]) => name);
  const distinct = (all: string[]) => [...new Set(all)].sort();
  const [waits, syncs] = [names('Waiting for caches to sync'), names('Caches are synced')];
  const count = (all: string[], name: string) => all.filter((other) => other === name).length;
  return {
    started: distinct(names('Started controller')),
    synced: distinct(syncs),
    waiting: distinct(waits.filter((name) => count(waits, name) > count(syncs, name))),
  };
}

export function referenceTo({ apiVersion, kind, metadata: { name, uid } }: any) {
  return { apiVersion, kind, name, uid };
}

function absentOwner() {
  return { apiVersion: 'v1', kind: 'ConfigMap', name: 'absent', uid: randomUUID() };
}

/** Makes a ConfigMap that `owner` owns. Gives its path. */
export async function createDependent(api: Endpoint, name: string, owner: object): Promise<string> {
  await api.create(CONFIG_MAPS, { metadata: { name, ownerReferences: [referenceTo(owner)] } });
  return `${CONFIG_MAPS}/${name}`;
}

/** A further owner, which doesn't exist, makes the garbage collector look up all of an object's owners now. False if it is gone. */
export async function prod(api: Endpoint, path: string): Promise<boolean> {
  const body = [{ op: 'add', path: '/metadata/ownerReferences/-', value: absentOwner() }];
  const headers = { 'content-type': 'application/json-patch+json' };
  const { status, text } = await api.request(path, { method: 'PATCH', body, headers });
  if (status !== 200 && status !== 404) throw new Error(`PATCH ${path}: ${status} ${text}`);
  return status === 200;
}

/** Returns once the garbage collector is at work. */
export async function collectGarbage(api: Endpoint): Promise<void> {
  const name = `orphan-${randomUUID()}`;
  await api.create(CONFIG_MAPS, { metadata: { name, ownerReferences: [absentOwner()] } });
  await eventually('a true orphan to be collected', async () => !(await exists(api, `${CONFIG_MAPS}/${name}`)));
}

/** Whether an object is still there after the garbage collector has judged it. */
export async function survives(manager: Daemon, api: Endpoint, path: string): Promise<boolean> {
  // It gives up on an owner that answers 503 after client-go's ten tries, and logs that.
  const failure = new RegExp(`error syncing item .*Name:\\\\"${path.split('/').at(-1)}\\\\"`, 'g');
  const failures = () => manager.output().match(failure)?.length ?? 0;
  await collectGarbage(api);
  const before = failures();
  await prod(api, path);
  await eventually('the garbage collector to judge it', async () => {
    const { status, json } = await api.request(path);
    // If it finds a live owner, it removes the absent ones.
    return status === 404 || json.metadata.ownerReferences.length === 1 || failures() > before;
  });
  return exists(api, path);
}

export async function exists(api: Endpoint, path: string): Promise<boolean> {
  const { status, text } = await api.request(path);
  if (status !== 200 && status !== 404) throw new Error(`GET ${path}: ${status} ${text}`);
  return status === 200;
}
