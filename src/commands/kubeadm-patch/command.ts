import { addAbortSignal } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { decodeText, readText } from '../../credentials/files.ts';
import { formatHostPort } from '../../http/address.ts';
import { DEFAULT_REQUESTS } from './container.ts';
import { readManifest, STOCK_APISERVER, type Apiserver } from './manifest.ts';
import { kubeadmPatch as buildPatch, PATCH_FILE } from './patch.ts';
import { errorMessage } from '../../runtime/log.ts';
import { defineCommand } from '../define-command.ts';
import { defaulted, optional, required, type ValueType } from '../flags/parse.ts';
import { serveFlags } from '../serve/flags.ts';
import { file, ipAddress, port } from '../flags/value-types.ts';

function matching(placeholder: string, form: RegExp, expected: string): ValueType<string> {
  function parse(value: string): string {
    if (!form.test(value)) throw new Error(`expected ${expected}`);
    return value;
  }
  return { placeholder, parse };
}

const image = matching('IMAGE', /^[a-z0-9[][\w.:/@[\]-]*$/i, 'an image, such as registry.example.com/uvip:1.0');
const cpu = matching('QUANTITY', /^(\d+m|\d+(\.\d+)?)$/, 'an amount of CPU, such as 500m or 1');
const memory = matching('QUANTITY', /^\d+(\.\d+)?[MG]i?$/, 'an amount of memory, such as 256Mi or 1Gi');

const flags = {
  image: required(image, "The sidecar's image, built from uvip's Dockerfile."),
  manifest: optional(
    file,
    "The apiserver's static pod manifest, or - for standard input. The sidecar takes its address, port, " +
      "certificates and TLS settings from it. Without it, they are kubeadm's defaults.",
  ),
  'advertise-address': optional(ipAddress, "The node's API address, if there is no manifest or it is another node's."),
  'bind-address': optional(
    ipAddress,
    "The address to listen on, if the advertised one isn't on the node, as with NAT.",
  ),
  'secure-port': optional(port, "The node's API port, if it is not the manifest's, or 6443 without one."),
  'admin-address': {
    ...serveFlags['admin-address'],
    description: 'Where the sidecar serves /metrics, in plain HTTP. With :9643, an in-cluster Prometheus can reach it.',
  },
  'cpu-request': defaulted(cpu, DEFAULT_REQUESTS.cpu, "The sidecar's CPU request."),
  'memory-request': defaulted(memory, DEFAULT_REQUESTS.memory, "The sidecar's memory request."),
};

export const kubeadmPatch = defineCommand({
  name: 'kubeadm-patch',
  operands: '[-- SERVE-FLAG...]',
  summary: 'Print the kubeadm patch that adds the sidecar to one control-plane node',
  details:
    `Save it on that node as /etc/kubernetes/patches/${PATCH_FILE}, and give kubeadm\n` +
    "that folder as --patches at every init, join and upgrade. Flags after -- go to 'uvip serve'.",
  flags,
  check(options, serveArgs) {
    const problems = Object.keys(flags)
      .filter((name) => serveArgs.some((arg) => arg.split('=')[0] === `--${name}`))
      .map((name) => `--${name} must come before --`);
    const absent = (name: keyof typeof options) => name in options && options[name] === undefined;
    if (absent('manifest') && absent('advertise-address')) problems.push('give --manifest or --advertise-address');
    return problems;
  },
  async run(options, serveArgs, signal) {
    const apiserver = options.manifest === undefined ? STOCK_APISERVER : await loadManifest(options.manifest, signal);
    const patch = buildPatch(apiserver, {
      image: options.image,
      requests: { cpu: options['cpu-request'], memory: options['memory-request'] },
      advertiseAddress: options['advertise-address'],
      bindAddress: options['bind-address'],
      securePort: options['secure-port'],
      adminAddress: formatHostPort(options['admin-address']),
      serveArgs,
    });
    process.stdout.write(patch);
    return 0;
  },
});

async function loadManifest(path: string, signal: AbortSignal): Promise<Apiserver> {
  try {
    const text = path === '-' ? decodeText(await buffer(addAbortSignal(signal, process.stdin))) : readText(path);
    return readManifest(text);
  } catch (error) {
    throw new Error(`--manifest: ${errorMessage(error)}`, { cause: error });
  }
}
