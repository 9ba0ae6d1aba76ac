/** What the patch needs to know about a node's kube-apiserver, read from its static pod manifest. */
import { posix } from 'node:path';
import type { V1Container, V1Pod } from '@kubernetes/client-node';
import { parseDocument } from 'yaml';

/** kubeadm records the node's own API endpoint here, and reads it back at every upgrade. */
export const ENDPOINT_ANNOTATION = 'kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint';

export interface Apiserver {
  /** Every value of each flag, in order. */
  readonly flags: ReadonlyMap<string, readonly string[]>;
  /** The value of ENDPOINT_ANNOTATION. */
  readonly endpoint: string | undefined;
  /** The owner of its private keys. */
  readonly user: number;
  /** Where the node keeps a file that the apiserver sees at `path`. */
  readonly hostPathOf: (path: string) => string;
}

const PKI = '/etc/kubernetes/pki';

/** The apiserver that kubeadm sets up unless it is told otherwise. */
export const STOCK_APISERVER: Apiserver = {
  flags: readFlags([
    '--secure-port=6443',
    `--tls-cert-file=${PKI}/apiserver.crt`,
    `--tls-private-key-file=${PKI}/apiserver.key`,
    `--client-ca-file=${PKI}/ca.crt`,
    `--requestheader-client-ca-file=${PKI}/front-proxy-ca.crt`,
    '--requestheader-allowed-names=front-proxy-client',
    '--requestheader-username-headers=X-Remote-User',
    '--requestheader-group-headers=X-Remote-Group',
    '--requestheader-extra-headers-prefix=X-Remote-Extra-',
    `--proxy-client-cert-file=${PKI}/front-proxy-client.crt`,
    `--proxy-client-key-file=${PKI}/front-proxy-client.key`,
  ]),
  endpoint: undefined,
  user: 0,
  hostPathOf: (path) => path,
};

/** Takes the file from the node, or its mirror pod from `kubectl get -o yaml`, with or without the patch applied. */
export function readManifest(text: string): Apiserver {
  const document = parseDocument(text);
  const [error] = document.errors;
  if (error) throw new Error(`it is not valid YAML or JSON: ${error.code} at line ${error.linePos?.[0].line}`);
  const pod = document.toJS() as V1Pod | null;
  const container = pod?.spec?.containers?.[0];
  if (pod?.kind !== 'Pod' || container?.name !== 'kube-apiserver') {
    throw new Error('expected a Pod whose first container is kube-apiserver');
  }
  return {
    flags: readFlags([container.command ?? [], container.args ?? []].flat().map(String)),
    endpoint: pod.metadata?.annotations?.[ENDPOINT_ANNOTATION],
    // With RootlessControlPlane, kubeadm gives the keys to the user that it runs the pod as.
    user: container.securityContext?.runAsUser ?? pod.spec?.securityContext?.runAsUser ?? 0,
    hostPathOf: (path) => hostPathOf(pod, container, path),
  };
}

function readFlags(words: readonly string[]): Map<string, string[]> {
  const flags = new Map<string, string[]>();
  for (const [index, word] of words.entries()) {
    const [, spelling, inline] = /^--([^=]+)(?:=(.*))?$/s.exec(word) ?? [];
    if (spelling === undefined) continue;
    // Kubernetes takes underscores for dashes, and a value as the next word.
    const name = spelling.replaceAll('_', '-');
    flags.set(name, [...(flags.get(name) ?? []), inline ?? words[index + 1] ?? '']);
  }
  return flags;
}

function hostPathOf(pod: V1Pod, container: V1Container, path: string): string {
  const below = (mountPath: string) => posix.relative(mountPath, path);
  const mount = container.volumeMounts
    ?.filter(({ mountPath }) => below(mountPath).split('/')[0] !== '..')
    .toSorted((a, b) => b.mountPath.length - a.mountPath.length)[0];
  const source = pod.spec?.volumes?.find(({ name }) => name === mount?.name)?.hostPath?.path;
  if (!mount || source === undefined) throw new Error(`${path} is in none of the apiserver's hostPath volumes`);
  return posix.join(source, mount.subPath ?? '', below(mount.mountPath));
}
