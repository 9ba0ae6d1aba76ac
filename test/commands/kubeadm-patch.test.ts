import t from 'tap';
import { parse } from 'yaml';
import { kubeadmPatch as command } from '../../src/commands/kubeadm-patch/command.ts';
import { DEFAULT_REQUESTS } from '../../src/commands/manifest/container.ts';
import { readManifest } from '../../src/commands/manifest/apiserver.ts';
import { kubeadmPatch } from '../../src/commands/kubeadm-patch/patch.ts';
import { apiserverManifest as manifest } from '../../testing/kubeadm/apiserver-manifest.ts';

const SETTINGS = { image: 'uvip:1', requests: DEFAULT_REQUESTS, adminAddress: '127.0.0.1:9643', serveArgs: [] };

function patchFor(text: string, settings = {}) {
  const operations = parse(kubeadmPatch(readManifest(text), { ...SETTINGS, ...settings }), { version: '1.1' });
  const at = (path: string) => operations.filter((operation) => operation.path === path).map(({ value }) => value);
  const [container] = at('/spec/containers/-');
  return {
    container,
    endpoint: operations[0].value,
    hostPaths: at('/spec/volumes/-').map(({ hostPath }) => hostPath.path),
    stop: [parseInt(at('/spec/containers/0/command/-')[1].split('=')[1]), ...at('/spec/terminationGracePeriodSeconds')],
    flag: (name: string) => container.args.findLast((arg) => arg.startsWith(`--${name}=`))?.slice(name.length + 3),
  };
}

t.test("the sidecar takes the apiserver's settings for clients, however they are spelled", async (t) => {
  const flags = ['--tls_min_version', 'VersionTLS13', '--goaway-chance=0.001', '--http2-max-streams-per-connection=0'];
  const lists = ['--tls-curve-preferences=29,23', '--requestheader-allowed-names='];
  const { flag } = patchFor(manifest([...flags, ...lists, '--etcd-keyfile=/etc/kubernetes/pki/etcd.key']));
  t.equal(flag('tls-min-version'), 'VersionTLS13');
  t.equal(flag('tls-curve-preferences'), '29,23');
  t.equal(flag('requestheader-allowed-names'), 'front-proxy-client', 'an empty occurrence adds nothing to a list');
  t.equal(flag('goaway-chance'), '0.001');
  t.equal(flag('http2-max-streams-per-connection'), undefined, 'zero means the default');
  t.equal(flag('etcd-keyfile'), undefined);
});

t.test('the address that it binds', async (t) => {
  const cases: [string[], object, string][] = [
    [[], {}, '192.0.2.10'],
    [['--bind-address=0.0.0.0'], {}, '192.0.2.10'],
    [['--bind-address=0.0.0.0', '--bind-address=10.0.0.5'], {}, '10.0.0.5'],
    [['--bind-address=10.0.0.5'], { advertiseAddress: '192.0.2.11' }, '192.0.2.11'],
    [[], { bindAddress: '10.0.0.6' }, '10.0.0.6'],
  ];
  for (const [flags, settings, expected] of cases) {
    t.equal(patchFor(manifest(flags), settings).flag('bind-address'), expected, JSON.stringify([flags, settings]));
  }
});

t.test("an advertised virtual IP is refused, unless it is known to reach the node's own address", async (t) => {
  const virtual = '--advertise-address=198.51.100.7';
  t.throws(() => patchFor(manifest([virtual])), /advertises 198.51.100.7, but the node's own address is 192.0.2.10/);
  for (const [flags, settings] of [
    [[virtual], { bindAddress: '192.0.2.10' }],
    [[virtual, '--bind-address=192.0.2.10'], {}],
  ]) {
    const { endpoint, flag } = patchFor(manifest(flags), settings);
    t.same(
      [endpoint, flag('bind-address'), flag('advertise-address')],
      ['192.0.2.10:6443', '192.0.2.10', '192.0.2.10'],
    );
  }
});

t.test("the node is known by kubeadm's endpoint, even where extraArgs set another port", async (t) => {
  t.equal(patchFor(manifest(['--secure-port=8443'])).endpoint, '192.0.2.10:6443');
  t.equal(patchFor(manifest(), { securePort: 8443 }).endpoint, '192.0.2.10:8443');
});

t.test('each file is mounted once, from where the node keeps it', async (t) => {
  const { hostPaths } = patchFor(
    manifest([
      '--client-ca-file=/etc/kubernetes/pki/inner/ca.crt',
      '--requestheader-client-ca-file=/etc/kubernetes/pki/inner/ca.crt',
    ]),
  );
  t.same(hostPaths, [
    '/etc/kubernetes/uvip',
    '/srv/pki/apiserver.crt',
    '/srv/pki/apiserver.key',
    '/srv/inner/part/ca.crt',
    '/srv/pki/front-proxy-client.crt',
    '/srv/pki/front-proxy-client.key',
  ]);
});

t.test('the apiserver outlasts the sidecar, and the grace period both', async (t) => {
  t.same(patchFor(manifest()).stop, [15, 80]);
  t.same(patchFor(manifest(['--shutdown-delay-duration=30s'])).stop, [40, 105]);
  const serveArgs = ['--shutdown-delay-duration=0', '--shutdown-watch-termination-grace-period=0'];
  t.same(patchFor(manifest(), { serveArgs }).stop, [0, 65]);
});

t.test("it runs as the keys' owner, with a capability only for a low port", async (t) => {
  t.match(patchFor(manifest()).container.securityContext, { runAsUser: 0, capabilities: { add: undefined } });
  const rootless = manifest(['--secure-port=443'], { spec: { securityContext: { runAsUser: 998 } } });
  const expected = { runAsUser: 998, capabilities: { drop: ['ALL'], add: ['NET_BIND_SERVICE'] } };
  t.has(patchFor(rootless).container.securityContext, expected);
});

t.test('the probe and the port follow the admin address', async (t) => {
  for (const [adminAddress, host] of [
    [':9000', '127.0.0.1'],
    ['[2001:db8::10]:9000', '2001:db8::10'],
  ]) {
    const { container } = patchFor(manifest(), { adminAddress });
    t.has(container, { livenessProbe: { httpGet: { host, port: 9000 } }, ports: [{ containerPort: 9000 }] });
  }
});

t.test('no patch is made that would leave a node without its API', async (t) => {
  const cases: [string, object, RegExp][] = [
    [manifest(['--client-ca-file=']), {}, /--client-ca-file is required/],
    [manifest(['--tls-cert-file=/etc/kubernetes/pki2/a.crt']), {}, /pki2\/a.crt is in none of/],
    [manifest(['--tls-cert-file=a.crt']), {}, /a.crt must be an absolute path/],
    [manifest(['--advertise-address=$(NODE_IP)']), {}, /advertises \$\(NODE_IP\)/],
    [manifest(), { bindAddress: '::' }, /--bind-address :: is a loopback or wildcard/],
    [manifest(), { advertiseAddress: '127.0.0.2' }, /--advertise-address 127.0.0.2 is a loopback/],
    [manifest(), { serveArgs: ['--nope', 'word'] }, /unknown flag --nope; unexpected argument "word"/],
    [manifest(), { serveArgs: ['--kubeconfig=/etc/kubernetes/uvip.conf'] }, /needs a folder of its own/],
  ];
  for (const [text, settings, expected] of cases) t.throws(() => patchFor(text, settings), expected, expected.source);
});

t.test('the command names every mistake', async (t) => {
  const errors = t.capture(console, 'error');
  const args = ['--image=a b', '--memory-request=512m', '--', '--secure-port=1'];
  t.equal(await command.execute(args, new AbortController().signal), 2);
  t.match(errors.args().flat(), [
    '--image "a b": expected an image',
    '--memory-request "512m": expected an amount of memory',
    '--secure-port must come before --',
    'give --manifest or --advertise-address',
  ]);
});
