// Runs tap and reports one line per test, with details only for failures. tap's own reporters either print every
// assertion or stay silent for minutes when the output is a CI log.
import { resolve } from 'node:path';
import { Parser } from 'tap-parser';
import { stringify } from 'yaml';
import { exitCodeOf, TaskError } from './programs.js';

// Every test file is a process that compiles tap and strips the types of the same sources again.
const CACHE = { NODE_COMPILE_CACHE: resolve('node_modules/.cache/uvip-tests') };

const indent = (text) => text.trimEnd().replaceAll(/^/gm, '      ');
const isBookkeeping = (comment) => /^# (Subtest|time=)/.test(comment);
const seconds = (milliseconds) => (milliseconds >= 1000 ? ` (${(milliseconds / 1000).toFixed(1)} s)` : '');

function describe(diagnostics) {
  // The stack says where already.
  const { at: _at, tapCaught: _tapCaught, ...rest } = diagnostics ?? {};
  return Object.keys(rest).length > 0 ? stringify(rest, { lineWidth: 0 }) : '';
}

/** Gathers the failed assertions and the comments of a test and its subtests. */
function collectDetails(parser, details) {
  parser.on('child', (child) => collectDetails(child, details));
  parser.on('extra', (text) => details.push(text));
  parser.on('comment', (text) => isBookkeeping(text) || details.push(text));
  parser.on('assert', ({ ok, todo, skip, name, diag }) => {
    if (!ok && !todo && !skip) details.push(`not ok: ${name}\n${describe(diag)}`);
  });
}

function reportFile(file, totals) {
  let details = [];
  console.log(file.name);
  file.on('child', (test) => collectDetails(test, (details = [])));
  file.on('extra', (text) => console.log(indent(text)));
  file.on('comment', (text) => isBookkeeping(text) || console.log(indent(text)));
  file.on('assert', ({ ok, skip, todo, name, time, diag }) => {
    const reason = skip || todo;
    if (reason) {
      totals.skipped++;
      console.log(`  skip ${name}${reason === true ? '' : `: ${reason}`}`);
    } else if (ok) {
      totals.passed++;
      console.log(`  ok   ${name}${seconds(time)}`);
    } else {
      totals.failures.push(`${file.name}: ${name}`);
      console.log(`  FAIL ${name}${seconds(time)}`);
      if (details.length === 0 && diag) details.push(describe(diag));
    }
    if (details.length > 0) console.log(indent(details.join('')));
    details = [];
  });
}

function report(output, totals) {
  const parser = new Parser();
  let failuresBefore = totals.failures.length;
  parser.on('child', (file) => reportFile(file, totals));
  parser.on('assert', ({ ok, name, diag }) => {
    // A file can fail with no failed test: it crashed, or timed out.
    if (!ok && totals.failures.length === failuresBefore) {
      totals.failures.push(name);
      console.log(`  FAIL ${name}\n${indent(describe(diag))}`);
    }
    failuresBefore = totals.failures.length;
  });
  output.pipe(parser);
}

/** Runs each suite in turn, and gives the exit code. `options` go to tap. */
export async function runSuites(suites, options) {
  const totals = { passed: 0, skipped: 0, failures: [] };
  const toRun = suites.filter((suite) => suite.files.length > 0);
  if (toRun.length === 0) throw new TaskError('No test files were found.');

  for (const { title, files, jobs, timeout, env } of toRun) {
    console.log(`\n== ${title}`);
    const failuresBefore = totals.failures.length;
    const args = ['run', '--reporter=tap', `--jobs=${jobs}`, `--timeout=${timeout}`, ...options, ...files];
    const code = await exitCodeOf('tap', args, {
      env: { ...CACHE, ...env },
      onOutput: (output) => report(output, totals),
    });
    if (code !== 0 && totals.failures.length === failuresBefore) totals.failures.push(`tap exited with code ${code}`);
  }

  console.log();
  for (const failure of totals.failures) console.log('FAIL', failure);
  if (totals.skipped > 0) console.log(`${totals.skipped} skipped`);
  console.log(`${totals.passed} passed, ${totals.failures.length} failed`);
  return totals.failures.length === 0 ? 0 : 1;
}
