/** No time counts unless the result was right. */

import { rmSync } from 'node:fs';
import { benchPath } from '../paths.js';
import { inputFile } from '../weights/layer-file.js';
import { readFloats } from '../weights/read.js';
import { referenceOf, relativeError } from '../weights/reference.js';
import { isFloat } from './peers.js';

/** A few times the error that each arithmetic has on this data: more means a wrong answer, or a cheaper arithmetic. */
export function toleranceOf(type, roundsTo16Bits = false) {
  if (!isFloat(type)) return 4e-2;
  return roundsTo16Bits ? 1.5e-2 : 1e-5;
}

/** Has `produce` run the file `input` into the file `output`, and gives the result's error. Throws if it is too large. */
export async function checkOutput(file, tokens, tolerance, produce) {
  const { dModel } = file;
  const output = benchPath(`.cache/output-${process.pid}.f32`);
  try {
    await produce({ input: inputFile(dModel), output, tokens, dModel });
    const error = relativeError(readFloats(output, tokens * dModel), referenceOf(file));
    if (!(error <= tolerance)) throw new Error(`wrong result: error ${error.toExponential(1)}, above ${tolerance}`);
    return error;
  } finally {
    rmSync(output, { force: true });
  }
}
