import { NEW, OLD, SKEW, type Endpoint } from '../testing/index.ts';
import { compare, say, type Story } from './stage.ts';

async function answer(endpoint: Endpoint, path: string): Promise<string> {
  try {
    const { status, headers, json, text } = await endpoint.request(path, { fresh: true });
    const retryAfter = headers['retry-after'] ? `, Retry-After: ${headers['retry-after']}` : '';
    const summary = json?.message ?? (json ? `${json.kind} ${json.metadata.name}` : text);
    return `${status}${retryAfter}\n${summary}`;
  } catch (error) {
    return (error as Error).message;
  }
}

export const outageStory: Story = {
  title: `The ${NEW} apiserver goes down`,
  async tell({ cluster, old, upgraded }) {
    await upgraded.direct.create(SKEW.deviceClasses.path, SKEW.deviceClasses.object('nic.example.com'));
    await upgraded.apiserver.stop();
    await old.sidecar.sees(upgraded.name, false);
    say('Its objects still exist, so "not found" would be a lie. Everything else can be served by the other node.');

    const requests = [
      { node: old, version: OLD, path: `${SKEW.deviceClasses.path}/nic.example.com` },
      { node: upgraded, version: NEW, path: '/api/v1/namespaces/default' },
    ];
    for (const { node, version, path } of requests) {
      compare(`GET ${path}, on the ${version} node`, await answer(node.direct, path), await answer(node.uvip, path));
    }

    await upgraded.apiserver.start();
    await cluster.converged();
  },
};
