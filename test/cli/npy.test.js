import { readdirSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { encodeNpy, readNpy } from '../../dist/cli/npy.js';
import { expectSameBits } from '../support/compare.js';
import { npyBytes } from '../support/files.js';
import { fromRoot, temporaryFolder } from '../support/process.js';
import { randomValues } from '../support/random.js';

function read(bytes) {
  const path = join(temporaryFolder(), 'x.npy');
  writeFileSync(path, bytes);
  return readNpy(path);
}

const data = Float32Array.from({ length: 12 }, (_, i) => (i - 5) / 4);

const SAVED = fromRoot('test/fixtures/arrays');

test.each(readdirSync(SAVED))("NumPy's %s is read", async (name) => {
  const expected = Float32Array.from({ length: 24 }, (_, i) => (i - 5) / 4);
  expect(await readNpy(join(SAVED, name))).toEqual({ data: expected, dims: [2, 3, 4] });
});

test.each([
  `{"shape":(3,4),"fortran_order":False,"descr":"<f4"}`,
  "{'descr' : 'float32', 'fortran_order' : False, 'shape' : ( 3L,\t4L, )}",
  "{'descr': '=f4', 'fortran_order': False, 'shape': (3, 4)}",
])('the header %s is read', async (header) => {
  const bytes = npyBytes(data, '').fill(' ', 10, 127);
  bytes.write(header, 10);
  expect(await read(bytes)).toEqual({ data, dims: [3, 4] });
});

test("float16's smallest, largest and special values", async () => {
  const halves = Uint16Array.of(0x0001, 0x8000, 0x7bff, 0x7c00, 0xfc00, 0x7e00);
  const { data } = await read(npyBytes(halves, '6,', { descr: '<f2' }));
  expect([...data]).toEqual([2 ** -24, -0, 65_504, Infinity, -Infinity, NaN]);
});

test('one vector, no tokens, and more values than one read takes', async () => {
  expect(await read(npyBytes(data, '12,'))).toEqual({ data, dims: [12] });
  expect(await read(npyBytes(data.subarray(12), '0, 4'))).toEqual({ data: new Float32Array(0), dims: [0, 4] });
  const many = randomValues(300_001, 1);
  expectSameBits((await read(npyBytes(Float64Array.from(many), '300001,', { descr: '<f8' }))).data, many);
});

test('Fortran order, with a first axis of several tiles', async () => {
  const stored = Float32Array.from({ length: 37 * 3 }, (_, i) => 3 * (i % 37) + Math.floor(i / 37));
  expect([...(await read(npyBytes(stored, '37, 3', { fortran: true }))).data]).toEqual([...stored.keys()]);
});

test.each([
  ['an empty file', Buffer.alloc(0), /x\.npy: not a \.npy file/],
  ['text', Buffer.from('0.1, 0.2, 0.3, 0.4, 0.5\n'), /not a \.npy file/],
  ['an .npz', Buffer.from('PK\x03\x04 and so on'), /\.npz/],
  ['integers', npyBytes(new BigInt64Array(2), '2,', { descr: '<i8' }), /got '<i8'.*astype/],
  ['pickled objects', npyBytes(data, '12,', { descr: '|O' }), /got '\|O'/],
  ['a cut-off header', npyBytes(data, '12,').subarray(0, 100), /header is damaged/],
  ['a negative shape', npyBytes(data, '-3, -4'), /header is damaged/],
  ['a shape with no comma', npyBytes(data, '3 4'), /header is damaged/],
  ['no values in too wide a shape', npyBytes(data.subarray(12), `0, ${'9'.repeat(30)}`), /header is damaged/],
  ['a later version', npyBytes(data, '12,', { version: 4 }), /version 1.0, 2.0 or 3.0, got 4.0/],
  ['a float64 too large for float32', npyBytes(Float64Array.of(Infinity, 1e39), '2,', { descr: '<f8' }), /got 1e\+39/],
  ['a Git LFS pointer', Buffer.from('version https://git-lfs.github.com/spec/v1\n'), /git lfs pull/],
  ['cut-off values', npyBytes(data, '13,'), /\[13] needs 52 bytes.*48/],
  ['a second array after the first', npyBytes(data, '6,'), /\[6] needs 24 bytes.*48/],
  ['a shape that no memory holds', npyBytes(data, '99999999999, 99999999999'), /needs/],
])('%s is refused', async (_, bytes, message) => {
  await expect(read(bytes)).rejects.toThrow(message);
});

test('more values than a result can hold are not read', async () => {
  const path = join(temporaryFolder(), 'x.npy');
  writeFileSync(path, npyBytes(data, `${2 ** 30 + 1},`, { descr: '<f2' }));
  truncateSync(path, 128 + 2 ** 31 + 2);
  await expect(readNpy(path)).rejects.toThrow('the limit is 1073741824');
});

test('results are written as NumPy writes them', () => {
  expect(Buffer.concat(encodeNpy({ data, dims: [3, 4] }))).toEqual(npyBytes(data, '3, 4'));
  expect(Buffer.concat(encodeNpy({ data, dims: [12] }))).toEqual(npyBytes(data, '12,'));
});
