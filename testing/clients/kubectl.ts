import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { stringify } from 'yaml';
import type { Identity } from './http.ts';
import { asChild } from '../control-plane/daemon.ts';
import { kubernetesTool, NEW } from '../tools.ts';

export function kubeconfigText(server: string, ca: string, { cert, key, token }: Identity): string {
  const base64 = (text?: string) => text && Buffer.from(text).toString('base64');
  return stringify({
    apiVersion: 'v1',
    kind: 'Config',
    clusters: [{ name: 'e2e', cluster: { server, 'certificate-authority-data': base64(ca) } }],
    users: [{ name: 'e2e', user: { token, 'client-certificate-data': base64(cert), 'client-key-data': base64(key) } }],
    contexts: [{ name: 'e2e', context: { cluster: 'e2e', user: 'e2e' } }],
    'current-context': 'e2e',
  });
}

export interface KubectlOptions {
  /** kubectl's own minor version. The default is NEW. */
  version?: string;
  /** Standard input: text, or an object to send as JSON. */
  input?: unknown;
}

export interface CommandResult {
  code: number | null;
  stdout: string;
  stderr: string;
}

/** Starts a short-lived program. `result` fills as it runs, and `done` gives it when the program has ended. */
export function startCommand(command: string[], { input = '', env = {} }: { input?: unknown; env?: object } = {}) {
  const [program, ...args] = asChild(command);
  const child = spawn(program, args, { env: { ...process.env, ...env } });
  const result: CommandResult = { code: null, stdout: '', stderr: '' };
  child.stdout.setEncoding('utf8').on('data', (text: string) => (result.stdout += text));
  child.stderr.setEncoding('utf8').on('data', (text: string) => (result.stderr += text));
  // A program that doesn't read its input may be gone before it is written.
  child.stdin.on('error', () => {}).end(typeof input === 'string' ? input : JSON.stringify(input));
  const done = once(child, 'close').then(([code]) => Object.assign(result, { code }));
  return { result, done, stop: () => (child.kill(), done) };
}

/** Each kubeconfig and version has its own discovery cache, beside the kubeconfig. */
export function startKubectl(kubeconfig: string, args: string[], { version = NEW, input }: KubectlOptions = {}) {
  const flags = [`--kubeconfig=${kubeconfig}`, `--cache-dir=${kubeconfig}.cache-${version}`];
  return startCommand([kubernetesTool('kubectl', version), ...flags, ...args], { input });
}

/** Runs kubectl to its end. One that hangs is stopped after two minutes, and has no exit code. */
export function kubectl(kubeconfig: string, args: string[], options?: KubectlOptions): Promise<CommandResult> {
  const { done, stop } = startKubectl(kubeconfig, args, options);
  const deadline = setTimeout(stop, 120_000);
  return done.finally(() => clearTimeout(deadline));
}
