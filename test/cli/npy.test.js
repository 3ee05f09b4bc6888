import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { encodeNpy, readNpy } from '../../dist/cli/npy.js';
import { expectSameBits } from '../support/compare.js';
import { npyBytes } from '../support/files.js';
import { temporaryFolder } from '../support/process.js';
import { randomValues } from '../support/random.js';
import { halfBits } from '../support/rounding.js';

function read(bytes) {
  const path = join(temporaryFolder(), 'x.npy');
  writeFileSync(path, bytes);
  return readNpy(path);
}

const data = Float32Array.from({ length: 12 }, (_, i) => (i - 5) / 4);
const swapped = (values, method) => Buffer.from(values.slice().buffer)[method]();
const columnMajor = Float32Array.from([0, 6, 2, 8, 4, 10, 1, 7, 3, 9, 5, 11], (i) => data[i]);

test.each([
  ['float32', data, {}],
  ['float64', Float64Array.from(data), { descr: '<f8' }],
  ['float16', Uint16Array.from(data, halfBits), { descr: '<f2' }],
  ['big-endian float32', swapped(data, 'swap32'), { descr: '>f4' }],
  ['big-endian float64', swapped(Float64Array.from(data), 'swap64'), { descr: '>f8' }],
  ['big-endian float16', swapped(Uint16Array.from(data, halfBits), 'swap16'), { descr: '>f2' }],
  ['Fortran order', columnMajor, { fortran: true }],
  ['version 2', data, { version: 2 }],
])('%s is read', async (_, values, format) => {
  expect(await read(npyBytes(values, '2, 3, 2', format))).toEqual({ data, dims: [2, 3, 2] });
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
  expectSameBits((await read(npyBytes(many, '300001,'))).data, many);
});

test.each([
  ['an empty file', Buffer.alloc(0), /x\.npy: not a \.npy file/],
  ['text', Buffer.from('0.1, 0.2, 0.3, 0.4, 0.5\n'), /not a \.npy file/],
  ['an .npz', Buffer.from('PK\x03\x04 and so on'), /\.npz/],
  ['integers', npyBytes(new BigInt64Array(2), '2,', { descr: '<i8' }), /got '<i8'.*astype/],
  ['pickled objects', npyBytes(data, '12,', { descr: '|O' }), /got '\|O'/],
  ['a cut-off header', npyBytes(data, '12,').subarray(0, 100), /header is damaged/],
  ['a negative shape', npyBytes(data, '-3, -4'), /header is damaged/],
  ['cut-off values', npyBytes(data, '13,'), /\[13] needs 52 bytes.*48/],
  ['a second array after the first', npyBytes(data, '6,'), /\[6] needs 24 bytes.*48/],
  ['a shape that no memory holds', npyBytes(data, '99999999999, 99999999999'), /needs/],
])('%s is refused', async (_, bytes, message) => {
  await expect(read(bytes)).rejects.toThrow(message);
});

test('results are written as NumPy writes them', () => {
  expect(Buffer.concat(encodeNpy({ data, dims: [3, 4] }))).toEqual(npyBytes(data, '3, 4'));
  expect(Buffer.concat(encodeNpy({ data, dims: [12] }))).toEqual(npyBytes(data, '12,'));
});
