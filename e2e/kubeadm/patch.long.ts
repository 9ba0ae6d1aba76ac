// What the real kubeadm of both releases makes of the patch, for nodes that are set up in different ways.
import t from 'tap';
import { parse } from 'yaml';
import { needs, NEW, OLD, SKEW } from '../../testing/index.ts';
import { SKEW_PATCH, skewPatch } from '../../testing/kubeadm/skew-patch.ts';
import { ADDRESS, Host, MANIFEST, PATCH } from '../../testing/kubeadm/host.ts';
import { documented, documentedBlocks } from './docs.ts';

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
    t.equal(await print(`--manifest - < <(cat ${MANIFEST}; echo ---)`), host.read(PATCH), 'with a closing ---');
  });

  t.test("a new cluster's pod is the same from kubeadm's defaults and from its dry run", async (t) => {
    const [byDefault, byDryRun] = documentedBlocks('install', 'Start a new cluster');
    const pod = (commands: string) => host.run(`(${commands}) >&2; cat uvip.yaml; rm uvip.yaml`);
    host.configure(parse(documented('install', 'Add the two flags', 'yaml')));
    await host.run(`sed '/^patches:/,+1d' /etc/kubeadm.yaml >kubeadm.yaml`);
    t.equal(await pod(byDryRun), await pod(byDefault));
    host.configure();
  });

  t.test("it goes together with the kind run's patch", async (t) => {
    host.write(SKEW_PATCH, skewPatch('v1.34.3', SKEW.newFlags));
    t.teardown(() => host.run(`rm ${SKEW_PATCH}`));
    const [{ image, command }] = (await render(host)).spec.containers;
    t.match(image, /kube-apiserver:v1.34.3$/);
    t.same(command.slice(-SKEW.newFlags.length - ADDED.length), [...SKEW.newFlags, ...ADDED]);
  });

  t.test("a --bind-address in args, from the operator's own patch, is overridden there", async (t) => {
    const own = '/etc/kubernetes/patches/kube-apiserver0.json';
    host.write(
      own,
      JSON.stringify({ spec: { containers: [{ name: 'kube-apiserver', args: ['--bind-address=0.0.0.0'] }] } }),
    );
    const before = host.read(PATCH);
    t.teardown(() => host.run(`rm ${own}; cat >${PATCH}`, before));
    await host.run(`rm ${PATCH}`);
    await render(host);
    await t.rejects(
      host.run(`uvip manifest --image $IMAGE --manifest ${MANIFEST}`),
      /args have --bind-address=0.0.0.0/,
    );
    await makePatch(host, `--manifest ${MANIFEST}`);
    t.same((await render(host)).spec.containers[0].args, ['--bind-address=0.0.0.0', ...ADDED]);
    t.equal(await host.run(`uvip kubeadm-patch --image $IMAGE --manifest ${MANIFEST}`), host.read(PATCH));
  });

  t.test('a virtual IP as advertise-address is refused, or the sidecar takes the address of the node', async (t) => {
    host.configure({ apiServer: { extraArgs: [{ name: 'advertise-address', value: '192.0.2.100' }] } });
    await render(host);
    await t.rejects(host.run(`uvip kubeadm-patch --image $IMAGE --manifest ${MANIFEST}`), /Use 'uvip manifest'/);
    await makePatch(host, `--manifest ${MANIFEST} --bind-address ${ADDRESS}`);
    const [apiserver, sidecar] = (await render(host)).spec.containers;
    t.ok(apiserver.command.includes('--advertise-address=192.0.2.100'));
    t.match(sidecar.args.join(' '), `--bind-address=${ADDRESS} --advertise-address=${ADDRESS} `);
  });

  t.test('an apiserver whose probe another patch has removed', async (t) => {
    const own = '/etc/kubernetes/patches/kube-apiserver0+json.json';
    host.write(own, JSON.stringify([{ op: 'remove', path: '/spec/containers/0/startupProbe' }]));
    t.teardown(() => host.run(`rm ${own}`));
    host.configure();
    await host.run(`rm ${PATCH}`);
    await render(host);
    await makePatch(host, `--manifest ${MANIFEST}`);
    const [{ startupProbe, livenessProbe }] = (await render(host)).spec.containers;
    t.same([startupProbe, livenessProbe.httpGet.host], [undefined, '127.0.0.1']);
  });

  t.test('an apiserver that another patch has put second', async (t) => {
    const own = '/etc/kubernetes/patches/kube-apiserver0.json';
    host.write(own, JSON.stringify({ spec: { containers: [{ name: 'kms', image: 'kms' }] } }));
    t.teardown(() => host.run(`rm ${own}`));
    await host.run(`rm ${PATCH}`);
    await render(host);
    await makePatch(host, `--manifest ${MANIFEST}`);
    const [kms, apiserver, sidecar] = (await render(host)).spec.containers;
    t.same([kms.command, apiserver.command.slice(-2), sidecar.name], [undefined, ADDED, 'uvip']);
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
