// What the real kubeadm of both releases makes of the patch, for nodes that are set up in different ways.
import t from 'tap';
import { parse } from 'yaml';
import { needs, NEW, OLD, SKEW } from '../../testing/index.ts';
import { SKEW_PATCH, skewPatch } from '../../testing/kubeadm/skew-patch.ts';
import { ADDRESS, Host, MANIFEST, PATCH } from '../../testing/kubeadm/host.ts';

async function render(host: Host, flags = '--config /etc/kubeadm.yaml') {
  await host.run(`kubeadm init phase control-plane apiserver ${flags}`);
  return parse(host.read(MANIFEST));
}

const ADDED = ['--bind-address=127.0.0.1', '--shutdown-delay-duration=15s'];

const makePatch = (host: Host, flags: string) => host.run(`uvip kubeadm-patch --image $IMAGE ${flags} >${PATCH}`);

t.test('kubeadm applies the patch', needs('ip'), async (t) => {
  const host = await Host.start(t);

  t.test('one patch keeps all that either release writes for the apiserver', async (t) => {
    host.configure();
    await render(host);
    await makePatch(host, `--manifest ${MANIFEST}`);
    for (host.version of [OLD, NEW]) {
      const flags = `--kubernetes-version v${host.version}.0 --apiserver-extra-args audit-log-maxage=${host.version.slice(2)}`;
      const [expected] = (await render(host, flags)).spec.containers;
      expected.command.push(...ADDED);
      for (const probe of ['startup', 'liveness', 'readiness']) expected[`${probe}Probe`].httpGet.host = '127.0.0.1';
      const [apiserver, sidecar] = (await render(host, `${flags} --patches /etc/kubernetes/patches`)).spec.containers;
      t.strictSame(apiserver, expected, host.version);
      t.equal(sidecar.name, 'uvip');
    }
  });

  t.test('a stock manifest, a patched one and no manifest all give the same patch', async (t) => {
    host.configure();
    const print = (flags: string) => host.run(`uvip kubeadm-patch --image $IMAGE ${flags}`);
    await render(host);
    t.equal(await print(`--manifest - <${MANIFEST}`), host.read(PATCH));
    t.equal(await print(`--advertise-address ${ADDRESS}`), host.read(PATCH));
  });

  t.test("it goes together with the kind run's patch", async (t) => {
    host.write(SKEW_PATCH, skewPatch('v1.34.3', SKEW.newFlags));
    t.teardown(() => host.run(`rm ${SKEW_PATCH}`));
    const [{ image, command }] = (await render(host)).spec.containers;
    t.match(image, /kube-apiserver:v1.34.3$/);
    t.same(command.slice(-SKEW.newFlags.length - ADDED.length), [...SKEW.newFlags, ...ADDED]);
  });

  t.test("another node's patch is refused, and the manifest stays", async (t) => {
    const before = host.read(MANIFEST);
    host.configure({}, { advertiseAddress: '192.0.2.11' });
    await t.rejects(render(host), /testing value .*advertise-address.endpoint failed/);
    t.equal(host.read(MANIFEST), before);
  });

  t.test('a joining node with IPv6, another port, its own files and a patch of its own', async (t) => {
    const cluster = {
      certificatesDir: '/etc/certificates',
      networking: { serviceSubnet: 'fd00:96::/112' },
      apiServer: {
        extraArgs: [
          { name: 'bind-address', value: '::' },
          { name: 'tls-sni-cert-key', value: '/sni/api.crt,/sni/api.key:api.example.com' },
        ],
        extraVolumes: [{ name: 'sni', hostPath: '/etc/public', mountPath: '/sni' }],
      },
    };
    await host.run(`rm ${PATCH}`);
    host.configure(cluster, { advertiseAddress: '2001:db8::10', bindPort: 8443 });
    await render(host);
    await makePatch(host, `--manifest ${MANIFEST} --advertise-address 2001:DB8:0::11`);
    const own = { spec: { containers: [{ name: 'kube-apiserver', resources: { requests: { cpu: '2' } } }] } };
    host.write('/etc/kubernetes/patches/kube-apiserver0.json', JSON.stringify(own));
    host.configure(cluster, { advertiseAddress: '2001:db8::11', bindPort: 8443 });

    const { containers, volumes } = (await render(host)).spec;
    t.same(containers[0].command.slice(-2), ADDED);
    t.equal(containers[0].resources.requests.cpu, '2');
    t.match(containers[1].args.join(' '), /--bind-address=2001:DB8:0::11 .*--secure-port=8443/);
    const keys = volumes.map(({ hostPath }) => hostPath.path).filter((path: string) => path.endsWith('.key'));
    t.same(keys, [
      '/etc/certificates/apiserver.key',
      '/etc/public/api.key',
      '/etc/certificates/front-proxy-client.key',
    ]);
  });
});
