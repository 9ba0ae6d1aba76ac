// An admission and conversion webhook in the test's own process, to stop the protocol at a chosen step.
import { once } from 'node:events';
import { createServer } from 'node:https';
import type { AddressInfo } from 'node:net';
import { json } from 'node:stream/consumers';
import { eventually, type Cluster } from '../index.ts';
import { CRDS, Widgets } from '../fixtures/widgets.ts';

export const WEBHOOKS = '/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations';

type Verdict = 'allow' | 'deny' | 'hang up' | { patch: object[] };

export async function startWebhook(t, cluster: Cluster) {
  const host = cluster.site.newAddress();
  const { cert, key } = await cluster.site.ca.issue({ user: 'webhook', hosts: [host] });
  const server = createServer({ cert, key }, (request, response) => {
    void json(request)
      .then(request.url.startsWith('/convert') ? convert : admit)
      .then((answer) => response.setHeader('content-type', 'application/json').end(JSON.stringify(answer)))
      .catch(() => response.destroy());
  });
  await once(server.listen(0, host), 'listening');
  t.teardown(() => server.close().closeAllConnections());

  const clientConfig = (path: string) => ({
    url: `https://${host}:${(server.address() as AddressInfo).port}${path}`,
    caBundle: btoa(cluster.site.ca.cert),
  });

  function convert({ request, ...review }: any) {
    webhook.conversions++;
    const convertedObjects = request.objects.map((object) => webhook.convert(object, request.desiredAPIVersion));
    return { ...review, response: { uid: request.uid, convertedObjects, result: { status: 'Success' } } };
  }

  async function admit({ request, ...review }: any) {
    const verdict = await webhook.judge(request);
    if (verdict === 'hang up') throw new Error('playing dead');
    const mutation = typeof verdict === 'object' && {
      patchType: 'JSONPatch',
      patch: Buffer.from(JSON.stringify(verdict.patch)).toString('base64'),
    };
    return { ...review, response: { uid: request.uid, allowed: verdict !== 'deny', ...mutation } };
  }

  const webhook = {
    /** For a configuration of a test's own. Any path but `/convert` is for admission. */
    clientConfig,
    conversions: 0,
    convert: (object: any, apiVersion: string) => ({ ...object, apiVersion }),
    conversion: {
      strategy: 'Webhook',
      webhook: { clientConfig: clientConfig('/convert'), conversionReviewVersions: ['v1'] },
    },
    /** Gets each AdmissionRequest. */
    judge: (_request: any): Verdict | Promise<Verdict> => 'allow',

    allowAll(): void {
      webhook.judge = () => 'allow';
    },

    /** Keeps the next request that matches waiting inside its apiserver. */
    catchNext(matches: (request: any) => boolean) {
      const [caught, verdict] = [Promise.withResolvers<void>(), Promise.withResolvers<Verdict>()];
      webhook.judge = (request) => {
        if (!matches(request)) return 'allow';
        webhook.allowAll();
        caught.resolve();
        return verdict.promise;
      };
      return { caught: caught.promise, release: () => verdict.resolve('allow') };
    },

    /** Has every apiserver ask about writes to CRDs, StorageVersions and widgets, and refuse them without an answer. */
    async register(): Promise<void> {
      const resources = ['customresourcedefinitions', 'storageversions', 'storageversions/status', 'widgets'];
      await cluster.nodes[0].direct.create(WEBHOOKS, {
        metadata: { name: 'e2e' },
        webhooks: [
          {
            name: 'e2e.example.com',
            clientConfig: clientConfig('/admit'),
            rules: [{ apiGroups: ['*'], apiVersions: ['*'], operations: ['CREATE', 'UPDATE'], resources }],
            admissionReviewVersions: ['v1'],
            sideEffects: 'None',
            failurePolicy: 'Fail',
            timeoutSeconds: 30,
          },
        ],
      });
      const probe = { method: 'POST', body: new Widgets('probe').definition() };
      webhook.judge = ({ dryRun }) => (dryRun ? 'deny' : 'allow');
      for (const { direct } of cluster.nodes) {
        const denied = async () => (await direct.request(`${CRDS}?dryRun=All`, probe)).status === 400;
        await eventually('the webhook to be called', denied);
      }
      webhook.allowAll();
    },
  };
  return webhook;
}
