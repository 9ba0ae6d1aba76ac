import { setTimeout as sleep } from 'node:timers/promises';
import { pino } from 'pino';
import { ApiError, parseReply, type KubeClient } from '../src/kube/client.ts';
import { createCatalog } from '../src/routing/view.ts';
import { errorMessage } from '../src/runtime/log.ts';

/** A log whose lines are kept, each as `message: cause`. */
export function recordingLog() {
  const lines: string[] = [];
  const write = (text: string) => {
    const { msg, err } = JSON.parse(text);
    lines.push(err ? `${msg}: ${err}` : msg);
  };
  return { log: pino({ serializers: { err: errorMessage } }, { write }), lines };
}

/** Resolves to the first truthy value of `check`. */
export async function until<T>(check: () => T): Promise<NonNullable<T>> {
  const deadline = Date.now() + 60_000;
  for (;;) {
    const value = check();
    if (value) return value;
    if (Date.now() > deadline) throw new Error(`gave up waiting for ${check.toString()}`);
    await sleep(5);
  }
}

/** A group with one version. A CRD's kinds are `qualified` by their group and version, and a built-in's aren't. */
export function group(name: string, version: string, resources: string[], { qualified = false } = {}) {
  const responseKind = { group: qualified ? name : '', version: qualified ? version : '', kind: 'Thing' };
  const rest = { responseKind, scope: 'Cluster', singularResource: '', verbs: ['get'] };
  return {
    metadata: name ? { name } : {},
    versions: [{ version, resources: resources.map((resource) => ({ resource, ...rest })) }],
  };
}

export function catalog(minor: number) {
  const groups = [group('', 'v1', ['pods', `only${minor}`])];
  return createCatalog({ version: { major: 1, minor }, gitVersion: `v1.${minor}.0`, groups, openApi: new Map() });
}

/** A client whose server is a function. It gives a body, or throws an ApiError. */
export function clientOf(answer: (request) => unknown): KubeClient {
  async function send(request) {
    try {
      const body = await answer(request);
      const text = typeof body === 'string' ? body : JSON.stringify(body);
      const etag = `"${text.length}"`;
      return { status: request.headers?.includes(etag) ? 304 : 200, headers: ['etag', etag], body: Buffer.from(text) };
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      return { status: error.status, headers: [], body: Buffer.from(error.message) };
    }
  }
  return {
    send,
    json: async (request) => parseReply(request, await send(request)),
    lines: () => Promise.reject(new Error('this server has no watches')),
  };
}
