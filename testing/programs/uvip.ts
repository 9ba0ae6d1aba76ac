// The built commands that an operator runs.
import { join } from 'node:path';
import type { Widgets } from '../fixtures/widgets.ts';
import { DIST, startCommand, type Endpoint } from '../index.ts';

/** Runs a command to its end. `dist` is the build to take it from. */
export function runUvip(kubeconfig: string, args: string[], dist = DIST) {
  return startCommand([process.execPath, join(dist, 'main.js'), ...args], { env: { KUBECONFIG: kubeconfig } }).done;
}

/** By default it looks once. */
export function uvipWait(endpoint: Endpoint, { name }: Widgets, timeout = '0s', dist = DIST) {
  return runUvip(endpoint.kubeconfig(), ['wait', `crd/${name}`, `--timeout=${timeout}`], dist);
}
