import { expect, test } from 'vitest';
import { fromRoot, outputOf, spawn } from '../support/process.js';

test('damaged files end in a result or a clear error', () => {
  const report = outputOf(spawn(process.execPath, [fromRoot('test/fuzz/run.js'), '--count', '5000']));
  expect(report).toContain('5000 cases, 0 faults');
  // Damage that always stopped at the header, or never had an effect, would test little.
  const rows = [...report.matchAll(/│ (\d+) +│ (\d+) +│ (\d+) +│/g)].map((row) => row.slice(1).map(Number));
  expect(rows).toHaveLength(10);
  for (const [cases, pastHeader, results] of rows) {
    expect(pastHeader).toBeGreaterThan(cases / 10);
    expect(results).toBeLessThan(cases);
  }
});
