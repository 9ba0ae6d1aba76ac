#!/usr/bin/env node
// This file imports nothing up front: on an old Node the libraries would fail first, and less clearly.
const [major = 0, minor = 0] = process.versions.node.split('.').map(Number);

if (major < 24 || (major === 24 && minor < 15)) {
  console.error(`uvip: needs Node 24.15 or later, but this is Node ${process.versions.node}`);
  process.exit(1);
}

// Before the slow imports: in a container this is process 1, for which a signal without a handler is dropped.
const stopping = new AbortController();
for (const signal of ['SIGINT', 'SIGTERM']) {
  // A second signal means that the operator won't wait.
  process.on(signal, () => (stopping.signal.aborted ? process.exit(1) : stopping.abort()));
}

// A reader that has gone, such as `head`, is no reason to crash.
process.stdout.on('error', () => {});

const { runCli } = await import('./cli/uvip.ts');
const code = await runCli(process.argv.slice(2), stopping.signal);
process.stdout.write('', () => process.exit(code));
