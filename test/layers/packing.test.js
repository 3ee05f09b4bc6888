// Matrices of several bands, on their way into panels and out again.

import { expect, test } from 'vitest';
import { LinearSet } from '../../dist/cpu/linear.js';
import { packMatrix, widenedMatrix } from '../../dist/cpu/matrix.js';
import { selectEngine } from '../../dist/cpu/select.js';
import { narrow } from '../../dist/formats/narrow.js';
import { weightTypes } from '../../dist/formats/types.js';
import { splitFused, transposed } from '../../dist/formats/views.js';
import { randomValues } from '../support/random.js';
import { randomStoredMatrix, storedMatrix } from '../support/stored.js';
import { onEveryIsa } from '../support/targets.js';

const floatMatrix = (type, rows, columns, values) => storedMatrix(type, rows, columns, narrow('x', values, type));

async function packedBytes(engine, matrix, dtype) {
  const { block } = await packMatrix(engine, matrix, dtype);
  const bytes = Buffer.from(block.bytes);
  block.free();
  return bytes;
}

onEveryIsa('a transposed matrix is packed as its rows would be, whole or in halves', async ({ backend }) => {
  const { engine } = selectEngine(backend);
  const [inputs, outputs] = [133, 4102];
  const stored = randomValues(inputs * outputs, 1);
  const select = (rows, source) => {
    const values = new Float32Array(rows * inputs);
    for (let i = 0; i < values.length; i++) values[i] = stored[(i % inputs) * outputs + source(Math.floor(i / inputs))];
    return values;
  };
  const half = outputs / 2;
  const [all, odd, last] = [
    select(outputs, (row) => row),
    select(half, (row) => 2 * row + 1),
    select(half, (row) => half + row),
  ];
  for (const [type, dtype] of [['f32'], ['bf16'], ['f16'], ['f32', 'q4_0'], ['bf16', 'q8_0']]) {
    const weight = transposed(floatMatrix(type, inputs, outputs, stored));
    const { gate: even, up } = splitFused({ weight }, 'interleaved');
    await packedBytes(engine, even.weight, dtype);
    for (const [view, values] of [
      [weight, all],
      [up.weight, odd],
      [splitFused({ weight }, 'gate-last').gate.weight, last],
    ]) {
      const expected = await packedBytes(engine, floatMatrix(type, view.rows, inputs, values), dtype);
      expect((await packedBytes(engine, view, dtype)).equals(expected), `${type} as ${dtype}`).toBe(true);
    }
  }
});

onEveryIsa('rows are narrowed from any type as they are from float32, unless one overflows', async ({ backend }) => {
  const { engine } = selectEngine(backend);
  const read = async (source, type) => {
    const held = widenedMatrix(engine, await packMatrix(engine, source), () => {});
    const [wide, bytes] = [new Float32Array(held.rows * held.columns), new Uint8Array(2 * held.rows * held.columns)];
    await held.read(0, held.rows, new Uint8Array(wide.buffer));
    return { wide, bytes, fits: await held.readNarrowed(type, 0, held.rows, bytes) };
  };
  for (const [i, name] of Object.keys(weightTypes).entries()) {
    const type = i % 2 ? 'bf16' : 'f16';
    const { wide, bytes, fits } = await read(
      randomStoredMatrix(name, 37, Math.max(45, weightTypes[name].blockSize), 1),
      type,
    );
    expect(fits && Buffer.from(bytes).equals(narrow('x', wide, type)), name).toBe(true);
  }
  for (const [value, type] of [
    [-65520, 'f16'],
    [NaN, 'f16'],
    [3.4e38, 'bf16'],
  ]) {
    const values = new Float32Array(37 * 45).fill(value, 1000, 1001);
    expect((await read(floatMatrix('f32', 37, 45, values), type)).fits).toBe(false);
  }
});

test('both halves of an interleaved matrix come from one reading of it', async () => {
  const { engine } = selectEngine();
  const source = floatMatrix('f32', 1400, 500, randomValues(1400 * 500, 2));
  let rowsRead = 0;
  const read = (first, count, into) => {
    rowsRead += count;
    return source.read(first, count, into);
  };
  const { gate, up } = splitFused({ weight: { ...source, read } }, 'interleaved');
  await packedBytes(engine, gate.weight);
  const setAside = await packedBytes(engine, up.weight);
  expect(rowsRead).toBe(1400);
  expect(setAside.equals(await packedBytes(engine, splitFused({ weight: source }, 'interleaved').up.weight))).toBe(
    true,
  );
});

test('small matrices that share slabs keep their own weights', async () => {
  const { engine } = selectEngine();
  const set = new LinearSet(engine);
  const values = new Float32Array(800 * 1024);
  const linears = [];
  for (let i = 0; i < 30; i++)
    linears.push(await set.add({ weight: floatMatrix('f32', 800, 1024, values.fill(i)) }, {}));
  for (const [i, { block }] of linears.entries()) {
    expect(Buffer.compare(block.bytes, new Uint8Array(values.fill(i).buffer))).toBe(0);
  }
  expect(set.bytes).toBe(30 * values.byteLength);
  set.free();
});
