// Tests that need something from outside the repository say so when it is missing.

import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe } from 'vitest';

/** Registers `body` as a group of tests, which is skipped unless the environment variable is set. */
export function describeWith(variable, name, body) {
  const value = process.env[variable];
  if (!value) process.stderr.write(`Skipped "${name}": ${variable} is not set.\n`);
  describe.runIf(value)(name, () => body(value));
}

export const readData = (...path) => readFileSync(join(process.env.SWIGLU_TEST_DATA, ...path));

/** A typed array of bytes that may lie at any offset. */
export const copiedAs = (ArrayType, bytes) => new ArrayType(Uint8Array.from(bytes).buffer);
