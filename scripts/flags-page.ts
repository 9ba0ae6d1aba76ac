// Writes docs/reference/flags.md from the commands' own declarations. Run it with Node 24 after changing a flag.
import { writeFileSync } from 'node:fs';
import { format } from 'prettier';
import { flagSyntax } from '../src/commands/define-command.ts';
import { COMMANDS } from '../src/commands/cli.ts';

const INTRODUCTION = `# Commands and flags

<!-- Written by scripts/flags-page.ts -->

Give a value as \`--flag=value\` or \`--flag value\`. Durations have Go's units: \`500ms\`, \`10s\`, \`1h30m\`. A command with mistakes in its
flags names them all and exits with 2. \`uvip serve\` does the same for its [files](files.md), before it binds a port.`;

const cell = (text: string) => text.replaceAll('|', '\\|');

export function flagsPage(): Promise<string> {
  const sections = COMMANDS.map(({ name, summary, flags }) => {
    const rows = Object.entries(flags).map(([flagName, flag]) => {
      const byDefault = flag.required ? 'required' : flag.default && `\`${flag.default}\``;
      const meaning = flag.description.replace(/--[a-z-]+/g, '`$&`');
      return `| \`${cell(flagSyntax(flagName, flag))}\` | ${byDefault ?? ''} | ${cell(meaning)} |`;
    });
    return [`## uvip ${name}\n\n${summary}.\n`, '| Flag | Default | Meaning |', '| --- | --- | --- |', ...rows].join(
      '\n',
    );
  });
  return format([INTRODUCTION, ...sections].join('\n\n'), { parser: 'markdown', printWidth: 120 });
}

if (import.meta.main) writeFileSync(new URL('../docs/reference/flags.md', import.meta.url), await flagsPage());
