/** The command line of the benchmark in Chromium. */

import { Argument, program } from 'commander';
import { serveFolder } from '../../test/browser/chromium.js';
import { runMatch } from '../race/match.js';
import { isPeer } from '../race/peers.js';
import { ProcessPool } from '../race/process.js';
import { describeCell } from '../report/cell.js';
import { describeMachine, saveResults } from '../results.js';
import { parseList, select } from '../suites.js';
import { ContestantBrowser, ROOT } from './browsers.js';
import { isAsync, summaryTable, writeReport } from './report.js';
import { SUITES } from './suites.js';

async function race({ isolated, matches }, filters, verbose) {
  const site = await serveFolder(ROOT, { isolated });
  const [rows, versions] = [[], {}];
  const pool = new ProcessPool((entrant) => new ContestantBrowser(entrant, site.url, versions));
  for (const match of select(matches, filters)) {
    for await (const row of runMatch(match, pool, versions)) {
      console.log(
        describeCell({ ...row, entries: row.entries.filter((entry) => entry.failure || !isAsync(entry)) }, verbose),
      );
      if (row.entries.some((entry) => entry.failure && !isPeer(entry))) process.exitCode = 1;
      rows.push(row);
    }
  }
  await pool.end();
  await site.close();
  return { rows, versions };
}

/** New rows take the places of saved ones, so that a suite can be run in parts. */
function save(suite, results) {
  const command = `npm run bench:browser -- ${suite}`;
  saveResults(`browser-${suite}`, { command, machine: describeMachine(), ...results }, { keepOthers: true });
  writeReport(suite);
}

async function run(named, { verbose, save: saving, ...filters }) {
  for (const suite of named.length ? named : Object.keys(SUITES)) {
    console.log(`\n${suite}`);
    const results = await race(SUITES[suite], filters, verbose);
    console.log(summaryTable(results.rows));
    if (saving || Object.keys(filters).length === 0) save(suite, results);
  }
}

await program
  .name('npm run bench:browser --')
  .description(
    'Times swiglu beside its peers in Chromium. A run without filters is saved, and rewrites docs/browser.md.',
  )
  .addArgument(new Argument('[suites...]', 'default: all').choices(Object.keys(SUITES)))
  .option('--shapes <list>', 'such as 512x1365,768x2048', parseList)
  .option('--types <list>', 'such as f32,q4_0', parseList)
  .option('--tokens <list>', 'such as 1,32', parseList)
  .option('--peers <list>', 'none, or some of onnxruntime-web, tfjs, jax', parseList)
  .option('--save', 'save a filtered run too, in place of the same cells of the last one')
  .option('--verbose', "print every entrant's time and error")
  .action(run)
  .parseAsync();
