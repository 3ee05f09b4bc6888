// Published quantised weights, put back into their containers and loaded.

import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { loadFFN } from '../../dist/index.js';
import { gguf, safetensors, zeros } from '../checkpoint/files.js';
import { expectSameValues } from '../support/compare.js';
import { copiedAs, describeWith, readData } from '../support/outside.js';
import { bf16Bits } from '../support/rounding.js';

const tensors = { up: 'up.weight', down: 'down.weight' };
const asValues = (halves) => new Float32Array(Uint32Array.from(halves, (half) => half << 16).buffer);

async function expectUp(file, expectedBytes) {
  const layer = await loadFFN(file, { tensors, variant: 'relu' });
  const { up } = await layer.weights();
  expectSameValues(asValues(Uint16Array.from(up.data, bf16Bits)), asValues(copiedAs(Uint16Array, expectedBytes)));
}

describeWith('SWIGLU_TEST_DATA', 'quantised checkpoints', (data) => {
  function filesIn(folder) {
    const names = readdirSync(join(data, folder)).filter((name) => name.endsWith('.bin'));
    expect(names).not.toEqual([]);
    return names.map((name) => readData(folder, name));
  }

  test('every GGUF type is known by its number', async () => {
    for (const file of filesIn('ggml-quant-blocks')) {
      const [type, count, length] = copiedAs(Uint32Array, file.subarray(0, 16));
      const up = { type, shape: [count / 256, 256], bytes: file.subarray(16, 16 + length) };
      await expectUp(gguf({}, { 'up.weight': up, 'down.weight': zeros(256, count / 256) }), file.subarray(16 + length));
    }
  });

  test("Qwen3's FP8 tiles get their scales", async () => {
    for (const file of filesIn('fp8-blocks')) {
      const [, scaleType, rows, columns, codeBytes, scaleBytes] = copiedAs(Uint32Array, file.subarray(0, 28));
      const body = file.subarray(28);
      const checkpoint = safetensors({
        'up.weight': { dtype: 'F8_E4M3', shape: [rows, columns], bytes: body.subarray(0, codeBytes) },
        'up.weight_scale_inv': {
          dtype: ['F32', 'BF16', 'F16'][scaleType],
          shape: [rows / 128, columns / 128],
          bytes: body.subarray(codeBytes, codeBytes + scaleBytes),
        },
        'down.weight': zeros(columns, rows),
      });
      await expectUp(checkpoint, body.subarray(codeBytes + scaleBytes));
    }
  });
});
