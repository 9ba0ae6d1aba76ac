import t from 'tap';
import { parse } from 'yaml';
import { ENDPOINT_ANNOTATION, readManifest, readNodeAddress } from '../../../src/commands/manifest/apiserver.ts';
import { apiserverManifest as manifest } from '../../../testing/kubeadm/apiserver-manifest.ts';

const withEndpoint = (endpoint: string) => ({ metadata: { annotations: { [ENDPOINT_ANNOTATION]: endpoint } } });

t.test('a manifest reads the same however it is saved', async (t) => {
  const text = manifest();
  const forms = {
    'a closing ---': `${text}---\n`,
    'an opening --- and a comment': `# from cp1\n---\n${text}---\n# nothing more\n`,
    CRLF: text.replaceAll('\n', '\r\n'),
    JSON: JSON.stringify(parse(text)),
    'a List of one, from kubectl get pods': JSON.stringify({ kind: 'List', items: [parse(text)] }),
  };
  for (const [name, form] of Object.entries(forms)) t.same(readManifest(form).flags, readManifest(text).flags, name);
});

t.test('what is no apiserver manifest is refused with its cause', async (t) => {
  const pod = parse(manifest());
  const cases: [string, RegExp][] = [
    ['', /expected one Pod, but found 0/],
    ['some words', /expected a Pod, but found no kind/],
    ['a: [', /not valid YAML/],
    ['kind: Pod', /spec is missing/],
    ['kind: Deployment', /found the kind "Deployment"/],
    [`${manifest()}---\n${manifest()}`, /expected one Pod, but found 2/],
    [JSON.stringify({ kind: 'List', items: [pod, pod, pod] }), /expected one Pod, but found 3/],
    [manifest([], { container: { name: 'etcd' } }), /a container named kube-apiserver/],
    [manifest([], { spec: { hostNetwork: false } }), /hostNetwork/],
    [manifest([], { container: { command: ['sh', '-c', 'exec kube-apiserver --v=2'] } }), /started by a shell/],
    [manifest([], { container: { command: ['sh', '-c', 'kube-apiserver --v=2'] } }), /started by a shell/],
    [manifest([], { container: { args: '--v=2' } }), /containers.0.args has the wrong type/],
    [
      manifest([], { container: { args: [{ '--tls-sni-cert-key=a,b': 'c' }] } }),
      /containers.0.args.0 has the wrong type/,
    ],
    [manifest([], { container: { volumeMounts: 'pki' } }), /volumeMounts/],
    [manifest([], withEndpoint('192.0.2.10')), /is not ADDRESS:PORT/],
  ];
  for (const [text, expected] of cases) t.throws(() => readManifest(text), expected, expected.source);
});

t.test("the node's address is kubeadm's endpoint, and else the advertised one", async (t) => {
  t.equal(readNodeAddress(manifest(['--advertise-address=198.51.100.7'])), '192.0.2.10');
  t.equal(readNodeAddress(manifest([], withEndpoint('[2001:db8::10]:6443'))), '2001:db8::10');
  t.equal(
    readNodeAddress(manifest([], { container: { command: ['sh', '-c', 'kube-apiserver --v=2'] } })),
    '192.0.2.10',
  );
  const bare = { metadata: { annotations: {} } };
  t.equal(readNodeAddress(manifest(['--advertise-address', '198.51.100.7'], bare)), '198.51.100.7');
  t.throws(() => readNodeAddress(manifest(['--advertise-address=$(IP)'], bare)), /found no IP address/);
});
