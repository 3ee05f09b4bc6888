// The fixtures are small enough to be read in one band. Real layers are read in many.

import { expect, test, vi } from 'vitest';
import { withLayer } from '../../dist/checkpoint/read.js';
import { rowBytes } from '../../dist/formats/types.js';
import { splitFused, transposed } from '../../dist/formats/views.js';
import { storedMatrix } from '../support/stored.js';
import { fixture } from './files.js';

async function readInBands(matrix, band) {
  const stride = rowBytes(matrix.type, matrix.columns);
  const bands = [];
  for (let row = 0; row < matrix.rows; row += band) {
    const count = Math.min(band, matrix.rows - row);
    // A back end's buffer holds whatever it was last used for.
    bands.push(new Uint8Array(4 + count * stride).fill(0xa5).subarray(4));
    await matrix.read(row, count, bands.at(-1));
  }
  return Buffer.concat(bands);
}

test.each([
  'gpt_oss',
  'gpt_oss-mxfp4',
  'fp8-tiles',
  'fp8-rows',
  'fp8-stacked',
  'palm.safetensors',
  'deepseek_v3-fused.gguf',
])('%s has the same bytes in bands of any height', (name) =>
  withLayer(fixture(name), { layer: name.startsWith('deepseek') ? 1 : undefined }, async (layer) => {
    const { gate, up, down } = layer.experts?.at(-1) ?? layer;
    for (const { weight } of [gate, up, down]) {
      const whole = await readInBands(weight, weight.rows);
      for (const band of [1, 7]) expect(await readInBands(weight, band)).toEqual(whole);
    }
  }),
);

test.each([
  ['f32', Uint32Array],
  ['bf16', Uint16Array],
])('a transposed %s matrix is read once for both of its halves', async (type, Values) => {
  const [rows, columns] = [70, 46];
  const numbers = Values.from({ length: rows * columns }, (_, i) => i);
  const source = storedMatrix(type, rows, columns, new Uint8Array(numbers.buffer));
  const read = vi.spyOn(source, 'read');
  const { gate, up } = splitFused({ weight: transposed(source) }, 'gate-last');
  const [second, first] = [await readInBands(gate.weight, 7), await readInBands(up.weight, 7)];
  const expected = numbers.map((_, i) => (i % rows) * columns + Math.floor(i / rows));
  expect(Buffer.concat([first, second])).toEqual(Buffer.from(expected.buffer));
  expect(read).toHaveBeenCalledOnce();
});

test('a large transposed matrix is read in bands', async () => {
  const [rows, columns] = [2051, 1027];
  const numbers = Uint16Array.from({ length: rows * columns }, (_, i) => i);
  const source = storedMatrix('bf16', rows, columns, new Uint8Array(numbers.buffer));
  const read = vi.spyOn(source, 'read');
  const bytes = await readInBands(transposed(source), 96);
  const expected = numbers.map((_, i) => (i % rows) * columns + Math.floor(i / rows));
  expect(bytes.equals(Buffer.from(expected.buffer))).toBe(true);
  expect(read).toHaveBeenCalledTimes(3);
});
