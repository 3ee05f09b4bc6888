/** The benchmark's command line. */

import { Argument, program } from 'commander';
import { ACTIVATIONS, CONDITIONS } from './conditions/index.js';
import { runMatch } from './race/match.js';
import { isPeer, PROGRAMS } from './race/peers.js';
import { ProcessPool } from './race/process.js';
import { describeCell, formatRatio, standings } from './report/cell.js';
import { writeReport } from './report/page.js';
import { describeCondition } from './report/tables.js';
import { describeMachine, saveResults } from './results.js';
import { geometricMean } from './statistics.js';
import { parseList, SUITES, select } from './suites.js';

const ALL_SUITES = { ...SUITES, conditions: CONDITIONS, activations: ACTIVATIONS };
const PEERS = Object.keys(PROGRAMS).filter((name) => name !== 'swiglu');

async function raceSuite(suite, filters, verbose) {
  const pool = new ProcessPool();
  const [rows, versions] = [[], {}];
  for (const match of select(ALL_SUITES[suite], filters)) {
    for await (const row of (match.run ?? runMatch)(match, pool, versions)) {
      console.log(row.condition ? describeCondition(row) : describeCell(row, verbose));
      if (row.entries?.some((entry) => entry.failure && !isPeer(entry))) process.exitCode = 1;
      rows.push(row);
    }
  }
  await pool.end();
  const ratios = rows.map((row) => row.entries && standings(row).ratio).filter(Boolean);
  if (ratios.length) console.log(`Geometric mean of ${ratios.length} cells: ${formatRatio(geometricMean(ratios))}`);
  return { rows, versions };
}

async function run(named, { verbose, save, report, ...filters }) {
  if (report) return writeReport();
  const isWhole = Object.keys(filters).length === 0;
  const entrantFlags = [filters.peers && `--peers ${filters.peers}`, filters.peersOnly && '--peers-only'].filter(
    Boolean,
  );
  let rowCount = 0;
  for (const suite of named.length ? named : Object.keys(ALL_SUITES)) {
    console.log(`\n${suite}`);
    const start = performance.now();
    const results = await raceSuite(suite, filters, verbose);
    const seconds = Math.round((performance.now() - start) / 1e3);
    console.log(`${suite} took ${seconds} s`);
    rowCount += results.rows.length;
    if (!(isWhole || save) || results.rows.length === 0) continue;
    const command = ['npm run bench --', suite, ...entrantFlags].join(' ');
    saveResults(suite, { command, machine: describeMachine(), ...results }, { keepOthers: !isWhole });
    writeReport();
  }
  if (rowCount === 0) program.error('No cell matches these filters.');
}

await program
  .name('npm run bench --')
  .description('Times swiglu beside its peers. A run without filters is saved, and rewrites docs/speed.md.')
  .addArgument(new Argument('[suites...]', 'default: all').choices(Object.keys(ALL_SUITES)))
  .option('--shapes <list>', 'such as 512x1365,768x2048', parseList)
  .option('--types <list>', 'such as f32,q4_0', parseList)
  .option('--tokens <list>', 'such as 1,32', parseList)
  .option('--peers <list>', `none, or some of ${PEERS.join(', ')}`, (text) => {
    const unknown = parseList(text).find((name) => name !== 'none' && !PEERS.includes(name));
    return unknown
      ? program.error(`Unknown peer '${unknown}': expected none, or some of ${PEERS.join(', ')}.`)
      : parseList(text);
  })
  .option('--peers-only', 'leave swiglu out')
  .option('--save', 'save a filtered run too, in place of the same cells')
  .option('--verbose', "print every entrant's time and error")
  .option('--report', 'only rewrite docs/speed.md from the saved results')
  .action(run)
  .parseAsync();
