import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { createFFN } from '../../dist/index.js';
import { describeWith } from '../support/outside.js';
import { outputOf, spawn, swiglu, temporaryFolder } from '../support/process.js';

const SAVE = `
import numpy as np
x = np.arange(48).reshape(2, 3, 8) / 16
for name, array in dict(double=x, half=x.astype('f2'), big=x.astype('>f4'), fortran=np.asfortranarray(x)).items():
    np.save(name, array)`;

const LOAD = "import json, numpy as np; print(json.dumps(np.load('y.npy').tolist()))";

describeWith('SWIGLU_TEST_PYTHON', "NumPy's own files", (python) => {
  test('the command reads what NumPy saves, and NumPy loads its result', async () => {
    const cwd = temporaryFolder();
    outputOf(spawn(python, ['-c', SAVE], { cwd }));
    const expected = (await createFFN({ dModel: 8 })).forwardSync(Float32Array.from({ length: 48 }, (_, i) => i / 16));
    const inputs = readdirSync(cwd);
    expect(inputs).toHaveLength(4);
    for (const input of inputs) {
      outputOf(swiglu('run', '--input', join(cwd, input), '--output', join(cwd, 'y.npy')));
      const y = JSON.parse(outputOf(spawn(python, ['-c', LOAD], { cwd })));
      expect([y.length, y[0].length], input).toEqual([2, 3]);
      expect(y.flat(2), input).toEqual([...expected]);
    }
  });
});
