import { join } from 'node:path';
import { ROOT, startCommand, type Endpoint } from '../index.ts';
import type { Widgets } from '../fixtures/widgets.ts';

/** Runs the built `uvip wait`. By default it looks once. */
export function uvipWait(endpoint: Endpoint, { name }: Widgets, timeout = '0s') {
  const command = [process.execPath, join(ROOT, 'dist/main.js'), 'wait', `crd/${name}`, `--timeout=${timeout}`];
  return startCommand(command, { env: { KUBECONFIG: endpoint.kubeconfig() } }).done;
}
