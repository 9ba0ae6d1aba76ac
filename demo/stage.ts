// What a story has to work with: the cluster, and a few ways to print.
import { styleText } from 'node:util';
import type { Cluster, Node } from '../testing/index.ts';

export interface Stage {
  cluster: Cluster;
  /** The node still on the old release, and the one already upgraded. */
  old: Node;
  upgraded: Node;
}

export interface Story {
  title: string;
  tell(stage: Stage): Promise<void>;
}

const INDENT = '   ';
const DIVIDER = ' │ ';
const WIDTH = Math.max(60, Math.min(process.stdout.columns || 110, 110)) - INDENT.length;
const COLUMN = Math.floor((WIDTH - DIVIDER.length) / 2);

/** Breaks lines at spaces, or anywhere in a word that is too long. Runs of spaces stay, so tables keep their shape. */
function wrap(text: string, width: number): string[] {
  const lines = [];
  for (let rest of text.trimEnd().split('\n')) {
    while (rest.length > width) {
      const space = rest.lastIndexOf(' ', width);
      const end = space > 0 ? space : width;
      lines.push(rest.slice(0, end));
      rest = rest.slice(end).trimStart();
    }
    lines.push(rest);
  }
  return lines;
}

export function heading(text: string): void {
  console.log(`\n${styleText('bold', text)}`);
}

export function say(text: string): void {
  for (const line of wrap(text, WIDTH)) console.log(INDENT + line);
}

function announce(action: string): void {
  console.log();
  for (const line of wrap(action, WIDTH)) console.log(INDENT + styleText('cyan', line));
}

/** Prints an action that only uvip has, and what came of it. */
export function show(action: string, output: string): void {
  announce(action);
  for (const line of wrap(output, WIDTH)) console.log(INDENT + styleText('green', line));
}

/** Prints one action, and what came of it without uvip and with it. */
export function compare(action: string, direct: string, throughUvip: string): void {
  const row = (left: string, right: string) => console.log(INDENT + left + styleText('dim', DIVIDER) + right);
  announce(action);
  row(styleText('dim', 'directly'.padEnd(COLUMN)), styleText('dim', 'through uvip'));

  const [left, right] = [wrap(direct, COLUMN), wrap(throughUvip, COLUMN)];
  for (let index = 0; index < Math.max(left.length, right.length); index++) {
    row(styleText('red', (left[index] ?? '').padEnd(COLUMN)), styleText('green', right[index] ?? ''));
  }
}

/** Runs one kubectl command against a node's apiserver and against its sidecar, and prints both outputs. */
export async function compareKubectl(node: Node, command: string, input?: unknown): Promise<void> {
  const [direct, throughUvip] = await Promise.all(
    [node.direct, node.uvip].map(async (endpoint) => {
      const { stdout, stderr } = await endpoint.kubectl(command.split(' '), { input });
      return stderr + stdout || '(no output)';
    }),
  );
  compare(`$ kubectl ${command}`, direct, throughUvip);
}
