import * as fc from 'fast-check';
import t from 'tap';
import { Refusal } from '../../src/kube/status.ts';
import { clientVersion } from '../../src/routing/version.ts';

const KUBECTL = 'kubectl/v1.31.0 (linux/amd64) kubernetes/df11db1';

t.test('the header wins, in any of its spellings', async (t) => {
  for (const header of [
    '1.34',
    'v1.34',
    '1.34.3',
    'v1.34.3-gke.1200',
    'V1.34.3-gke.100',
    'V1.34',
    'v1.34.3-EKS-4f2c',
    'v1.34.3+k3s1',
    'v1.34.0-alpha.1.23+abc',
    '1.34+',
  ]) {
    t.same(clientVersion(header, KUBECTL), { major: 1, minor: 34, stated: true }, header);
  }
  t.equal(clientVersion('v0.0.0', KUBECTL), undefined);
});

t.test('any other header is a 400 that names it', async (t) => {
  for (const header of ['', '1', 'latest', '1.x', '1.34,1.33', '1.34 ', '-1.34', '1.34.3.2', `1.${'9'.repeat(400)}`]) {
    t.throws(
      () => clientVersion(header, KUBECTL),
      { status: 400, message: /X-Kubernetes-Client-Version/ },
      JSON.stringify(header),
    );
  }
});

t.test("only Kubernetes' own programs have a version in their User-Agent", async (t) => {
  const agents = [
    ['kubectl/v1.34.3 (linux/amd64) kubernetes/df11db1', 34],
    ['kubectl.exe/v1.34.3 (windows/amd64) kubernetes/df11db1', 34],
    ['kubectl1.34.3/v1.34.3 (darwin/arm64) kubernetes/df11db1', 34],
    ['kubectl.1.34/v1.34.3 (linux/amd64) kubernetes/df11db1', 34],
    ['kubelet/v1.32.3-eks-1234 (linux/arm64) kubernetes/abc', 32],
    ['kubeadm/v1.33.4 (linux/amd64) kubernetes/abc', 33],
    ['kube-controller-manager/v1.33.4 (linux/amd64) kubernetes/abc/system:serviceaccount:kube-system:x', 33],
    ['kube-scheduler/v1.34.3 (linux/amd64) kubernetes/abc/leader-election', 34],
    ['kubectl/v0.0.0 (linux/amd64) kubernetes/$Format', undefined],
    ['kubectl-argo-rollouts/v1.40.0 (linux/amd64) kubernetes/$Format', undefined],
    ['cert-manager/v1.40.0 (linux/amd64) kubernetes/abc', undefined],
    ['kube-state-metrics/v2.13.0', undefined],
    ['kubectl/vgarbage', undefined],
    ['curl/8.1', undefined],
    [undefined, undefined],
  ];
  for (const [agent, minor] of agents) t.equal(clientVersion(undefined, agent)?.minor, minor, agent);
});

t.test('no text gives anything but a version, none, or a refusal of the header', async (t) => {
  const text = fc.oneof(fc.string(), fc.stringMatching(/^(kubectl\/)?v?[\d.+a-]{0,12}$/));
  const property = fc.property(fc.option(text, { nil: undefined }), text, (header, agent) => {
    try {
      const version = clientVersion(header, agent);
      return version === undefined || (version.major > 0 && Number.isInteger(version.minor));
    } catch (error) {
      return error instanceof Refusal && header !== undefined;
    }
  });
  await t.resolves(fc.assert(property, { seed: 1, numRuns: 500 }));
});
