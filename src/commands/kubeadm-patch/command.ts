import { formatHostPort } from '../../http/address.ts';
import { defineCommand } from '../define-command.ts';
import { optional } from '../flags/parse.ts';
import { file, ipAddress, port } from '../flags/value-types.ts';
import { containerFlags, imageFlag, loadApiserver, passedOn } from '../manifest/flags.ts';
import { kubeadmPatch as buildPatch, PATCH_FILE } from './patch.ts';

const flags = {
  image: imageFlag,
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
  ...containerFlags,
};

export const kubeadmPatch = defineCommand({
  name: 'kubeadm-patch',
  operands: '[-- SERVE-FLAG...]',
  summary: 'Print the kubeadm patch that adds the sidecar to one control-plane node',
  details:
    `Save it on that node as /etc/kubernetes/patches/${PATCH_FILE}, and give kubeadm\n` +
    "that folder as --patches at every init, join and upgrade. Flags after -- go to 'uvip serve'.\n" +
    "For a new install, prefer 'uvip manifest'.",
  flags,
  check(options, serveArgs) {
    const problems = [
      ...passedOn(Object.keys(flags), serveArgs).map((name) => `--${name} must come before --`),
      ...passedOn(['apiserver', 'apiserver-ca-file', 'advertise-address-from'], serveArgs).map(
        (name) => `--${name} is for a pod of its own: see 'uvip manifest'`,
      ),
    ];
    const absent = (name: keyof typeof options) => name in options && options[name] === undefined;
    if (absent('manifest') && absent('advertise-address')) problems.push('give --manifest or --advertise-address');
    return problems;
  },
  async run(options, serveArgs, signal) {
    const patch = buildPatch(await loadApiserver(options.manifest, signal), {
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
