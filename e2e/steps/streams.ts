// The kubectl commands that need a real kubelet and a real container at the far end.
import { randomBytes } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import type { Test } from 'tap';
import { eventually, kubernetesTool, startCommand } from '../../testing/index.ts';
import type { Side } from '../scenarios/index.ts';

const farEnd = (image: string) => ({
  apiVersion: 'v1',
  kind: 'Pod',
  metadata: { name: 'far-end' },
  spec: {
    tolerations: [{ operator: 'Exists' }],
    containers: [
      {
        name: 'busybox',
        image,
        command: ['sh', '-c', 'cd /tmp && touch log && httpd -p 8080 && exec tail -f log'],
        readinessProbe: { tcpSocket: { port: 8080 }, periodSeconds: 1 },
      },
    ],
    terminationGracePeriodSeconds: 0,
  },
});

function client(kubeconfig: string, version: string, websockets = true) {
  const env = { KUBECTL_REMOTE_COMMAND_WEBSOCKETS: `${websockets}`, KUBECTL_PORT_FORWARD_WEBSOCKETS: `${websockets}` };
  const kubectl = [kubernetesTool('kubectl', version), `--kubeconfig=${kubeconfig}`, `--cache-dir=${kubeconfig}.cache`];
  const start = (args: string[], input?: unknown) => startCommand([...kubectl, ...args], { input, env });
  async function run(args: string[], input?: unknown): Promise<string> {
    const { code, stdout, stderr } = await start(args, input).done;
    if (code !== 0) throw new Error(`kubectl ${args.join(' ')} exited with ${code}: ${stderr}`);
    return stdout;
  }
  return { start, run, websockets };
}

async function streamsWork(t: Test, { start, run, websockets }: ReturnType<typeof client>) {
  t.equal(await run(['exec', '-i', 'far-end', '--', 'tr', 'a-z', 'A-Z'], 'hello'), 'HELLO', 'exec, with a half-close');
  t.equal((await start(['exec', 'far-end', '--', 'sh', '-c', 'exit 7']).done).code, 7, "exec's exit code");

  const dir = t.testdir();
  const payload = randomBytes(8 << 20);
  writeFileSync(`${dir}/sent`, payload);
  await run(['cp', `${dir}/sent`, 'far-end:/tmp/payload']);
  // Over WebSocket the apiserver pings the kubelet by itself, which can cut a slow download short, with or without uvip.
  const size = websockets ? 16384 : payload.length;
  await run(['exec', 'far-end', '--', 'sh', '-c', `tail -c ${size} /tmp/payload >/tmp/tail`]);
  await run(['cp', 'far-end:/tmp/tail', `${dir}/received`]);
  t.ok(readFileSync(`${dir}/received`).equals(payload.subarray(-size)), 'cp, both ways');

  const forward = start(['port-forward', '--address=127.0.0.1', 'far-end', ':8080']);
  t.teardown(forward.stop);
  const [address] = await eventually('port-forward to listen', () => /127\.0\.0\.1:\d+/.exec(forward.result.stdout));
  const response = await fetch(`http://${address}/payload`);
  t.ok(payload.equals(await response.bytes()), 'port-forward');

  const logs = start(['logs', '-f', 'far-end']);
  t.teardown(logs.stop);
  // The second line is written only after the first has arrived, so it can't have come with the backlog.
  for (const line of [randomBytes(8).toString('hex'), randomBytes(8).toString('hex')]) {
    await run(['exec', 'far-end', '--', 'sh', '-c', `echo ${line} >>/tmp/log`]);
    t.ok(await eventually('the line to be logged', () => logs.result.stdout.includes(line)), 'logs -f');
  }
}

/** Streams through one node, with each of these versions of kubectl. `image` has BusyBox. */
export async function runStreams(t: Test, { kubeconfig, version }: Side, clients: string[], image: string) {
  const { run } = client(kubeconfig, version);
  await run(['apply', '-f', '-'], farEnd(image));
  await run(['wait', '--for=condition=Ready', '--timeout=5m', 'pod/far-end']);

  for (const clientVersion of clients) {
    for (const websockets of [true, false]) {
      await t.test(
        `kubectl ${clientVersion} streams over ${websockets ? 'WebSocket' : 'SPDY'} through a ${version} node`,
        { timeout: 300_000 },
        (t) => streamsWork(t, client(kubeconfig, clientVersion, websockets)),
      );
    }
  }
  await run(['delete', 'pod/far-end']);
}
