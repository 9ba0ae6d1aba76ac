import { join } from 'node:path';
import { CHART, render } from './helm.ts';
import { tool, type Cluster } from '../index.ts';

/** Starts a Prometheus with the chart's alerts, which labels the sidecars as the chart's PodMonitor would. */
export async function startPrometheus(cluster: Cluster) {
  const { PodMonitor } = await render({ monitoring: { podMonitor: { enabled: true } } });
  const [{ path, relabelings }] = PodMonitor.spec.podMetricsEndpoints;
  const targets = cluster.nodes.map(({ sidecar }) => new URL(sidecar.adminUrl).host);
  const config = {
    global: { scrape_interval: '1s', evaluation_interval: '500ms' },
    rule_files: [join(CHART, 'files/alerts.yaml')],
    scrape_configs: [
      {
        job_name: 'podMonitor/kube-system/uvip/0',
        metrics_path: path,
        static_configs: [{ targets, labels: { namespace: 'kube-system' } }],
        relabel_configs: relabelings.map(({ targetLabel, ...rest }) => ({ ...rest, target_label: targetLabel })),
      },
    ],
  };
  const address = `${cluster.site.newAddress()}:29090`;
  const daemon = cluster.run('prometheus', [
    tool('prometheus'),
    `--config.file=${cluster.site.write('prometheus.json', JSON.stringify(config))}`,
    `--storage.tsdb.path=${join(cluster.site.dir, 'prometheus')}`,
    `--web.listen-address=${address}`,
  ]);
  await daemon.until('to be ready', async () => (await fetch(`http://${address}/-/ready`)).ok);

  async function api(endpoint: string, parameters = {}): Promise<any> {
    const response = await fetch(`http://${address}/api/v1/${endpoint}?${new URLSearchParams(parameters).toString()}`);
    const { status, data, error } = (await response.json()) as any;
    if (status !== 'success') throw new Error(`${JSON.stringify(parameters)}: ${error}`);
    return data;
  }
  return { api, query: async (query: string): Promise<any[]> => (await api('query', { query })).result };
}

/** The metrics that a PromQL expression selects. */
export function metricsIn(expr: string): string[] {
  const bare = expr
    .replace(/"[^"]*"/g, '')
    .replace(/\{.*?\}|\[.*?\]|\b(by|without|on|ignoring) \(.*?\)|offset \w+/g, ' ');
  const words = [...bare.matchAll(/\b[a-z]\w*\b(?!\s*\()/g)].map(([word]) => word);
  return words.filter((word) => !['and', 'or', 'unless'].includes(word));
}
