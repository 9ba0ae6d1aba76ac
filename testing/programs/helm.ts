import { cpSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { parse, parseAllDocuments } from 'yaml';
import { ROOT, startCommand, tool } from '../index.ts';

export const CHART = join(ROOT, 'charts/uvip');
export const ALL_MONITORING = {
  podMonitor: { enabled: true },
  rules: { enabled: true },
  dashboard: { enabled: true },
};

/** A YAML or JSON file of the chart, parsed. */
export const chartFile = (name: string) => parse(readFileSync(join(CHART, name), 'utf8'));

export function helm(args: string[], values?: object, env: object = {}) {
  return startCommand([tool('helm'), ...args, ...(values ? ['--values=-'] : [])], { input: values, env }).done;
}

/** The chart's objects, by kind. */
export async function render(values: object, chart = CHART): Promise<Record<string, any>> {
  const { code, stdout, stderr } = await helm(['template', 'uvip', chart, '--namespace=kube-system'], values);
  if (code !== 0) throw new Error(stderr);
  const objects = parseAllDocuments(stdout).map((document) => document.toJS());
  return Object.fromEntries(objects.filter(Boolean).map((object) => [object.kind, object]));
}

/** Puts together, in `folder`, a chart that uses uvip's as a dependency. */
export function hostedChart(folder: string): string {
  cpSync(join(ROOT, 'e2e/chart/hosted'), folder, { recursive: true });
  cpSync(CHART, join(folder, 'charts/uvip'), { recursive: true });
  return folder;
}
