// The install and uninstall pages are tested by running their commands, so that the two can't drift apart.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { ROOT } from '../../testing/tools.ts';

/** The first shell block under that heading. */
export function documented(page: 'install' | 'reference/uninstall', heading: string): string {
  const sections = readFileSync(join(ROOT, 'docs', `${page}.md`), 'utf8').split(/^#+ /m);
  const section = sections.find((text) => text.startsWith(`${heading}\n`)) ?? '';
  const [, commands] = /^```sh\n(.*?)^```/ms.exec(section) ?? [];
  if (!commands) throw new Error(`docs/${page}.md has no commands under "${heading}"`);
  return commands;
}
