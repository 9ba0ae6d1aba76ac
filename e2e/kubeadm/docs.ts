// The manual is tested by running its commands, so that the two can't drift apart.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { ROOT } from '../../testing/tools.ts';

/** The blocks in that language under that heading. `page` is a path below docs/, without its extension. */
export function documentedBlocks(page: string, heading: string, language = 'sh'): string[] {
  const sections = readFileSync(join(ROOT, 'docs', `${page}.md`), 'utf8').split(/^#+ /m);
  const section = sections.find((text) => text.startsWith(`${heading}\n`)) ?? '';
  const blocks = [...section.matchAll(new RegExp(`^( *)\`\`\`${language}\n(.*?)^ *\`\`\``, 'gms'))];
  if (blocks.length === 0) throw new Error(`docs/${page}.md has no ${language} block under "${heading}"`);
  return blocks.map(([, indent, block]) => block.replace(new RegExp(`^${indent}`, 'gm'), ''));
}

/** The first of them. */
export function documented(page: string, heading: string, language = 'sh'): string {
  return documentedBlocks(page, heading, language)[0];
}
