// The committed checkpoints, and small ones written for a test.

import { cpSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect, onTestFinished } from 'vitest';
import { CheckpointError, loadFFN } from '../../dist/index.js';
import { expectAccurate } from '../support/compare.js';

export const fixture = (...path) => join(fileURLToPath(new URL('../fixtures/checkpoints', import.meta.url)), ...path);

export const reference = JSON.parse(readFileSync(fixture('expected.json'), 'utf8'));

/** What the reference module computes for a layer of a committed checkpoint. */
export const expectedFor = (name, layer) =>
  Float64Array.from(reference.cases.find(({ layers }) => layers[name] === layer).y);

export async function runLayer(source, options) {
  const layer = await loadFFN(source, { compute: 'f32', ...options });
  try {
    return await layer.forward(Float32Array.from(reference.x));
  } finally {
    layer.dispose();
  }
}

/** `source` holds the same layer as the committed checkpoint `name`. */
export async function expectSameAs(name, source, options = {}) {
  expectAccurate(await runLayer(source, options), expectedFor(name, options.layer ?? 0), reference.dModel);
}

export async function expectRefusal(source, options, message) {
  const error = await loadFFN(source, options).catch((thrown) => thrown);
  expect(error).toBeInstanceOf(CheckpointError);
  expect(error.message).toMatch(message);
  return error;
}

/** A folder that lasts for one test. Objects are written as JSON. */
export function folderWith(files = {}) {
  const folder = mkdtempSync(join(tmpdir(), 'swiglu-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), content.constructor === Object ? JSON.stringify(content) : content);
  }
  return folder;
}

export function copyOf(name) {
  const folder = folderWith();
  cpSync(fixture(name), folder, { recursive: true });
  return folder;
}

export function editJson(path, edit) {
  writeFileSync(path, JSON.stringify(edit(JSON.parse(readFileSync(path, 'utf8')))));
}

export function withConfig(name, settings) {
  const folder = copyOf(name);
  editJson(join(folder, 'config.json'), (config) => ({ ...config, ...settings }));
  return folder;
}

export const u32 = (value) => Buffer.from(Uint32Array.of(value).buffer);
export const u64 = (value) => Buffer.from(BigUint64Array.of(BigInt(value)).buffer);

export function withHeader(header, ...data) {
  const json = Buffer.from(typeof header === 'string' ? header : JSON.stringify(header));
  return Buffer.concat([u64(json.length), json, ...data]);
}

/** `tensors` maps names to { dtype, shape, bytes }. */
export function safetensors(tensors) {
  let end = 0;
  const header = Object.entries(tensors).map(([name, { dtype, shape, bytes }]) => {
    end += bytes.length;
    return [name, { dtype, shape, data_offsets: [end - bytes.length, end] }];
  });
  return withHeader(Object.fromEntries(header), ...Object.values(tensors).map(({ bytes }) => bytes));
}

export function tensorsOf(name) {
  const file = readFileSync(fixture(name, 'model.safetensors'));
  const start = 8 + file.readUInt32LE(0);
  const { __metadata__, ...header } = JSON.parse(file.subarray(8, start));
  const withBytes = ({ data_offsets: [from, to], ...rest }) => ({
    ...rest,
    bytes: file.subarray(start + from, start + to),
  });
  return Object.fromEntries(Object.entries(header).map(([key, entry]) => [key, withBytes(entry)]));
}

/** A copy of a committed checkpoint with tensors added, replaced, or removed by `undefined`. */
export function withTensors(name, changes) {
  const tensors = Object.entries({ ...tensorsOf(name), ...changes }).filter(([, tensor]) => tensor);
  const folder = copyOf(name);
  writeFileSync(join(folder, 'model.safetensors'), safetensors(Object.fromEntries(tensors)));
  return folder;
}

export const zeros = (...shape) => ({ dtype: 'F32', shape, bytes: Buffer.alloc(shape.reduce((a, b) => a * b, 4)) });

export const ggufString = (text) => Buffer.concat([u64(Buffer.byteLength(text)), Buffer.from(text)]);

/** `metadata` has strings, u32s, and other values as their type and bytes. `tensors` maps names to { type, shape, bytes }, where `type` is ggml's number. */
export function gguf(metadata, tensors) {
  const alignment = metadata['general.alignment'] || 32;
  const padded = (bytes) => Buffer.concat([bytes, Buffer.alloc((alignment - (bytes.length % alignment)) % alignment)]);
  const header = [Buffer.from('GGUF'), u32(3), u64(Object.keys(tensors).length), u64(Object.keys(metadata).length)];
  for (const [key, value] of Object.entries(metadata)) {
    header.push(ggufString(key));
    if (Array.isArray(value)) header.push(...value);
    else header.push(...(typeof value === 'string' ? [u32(8), ggufString(value)] : [u32(4), u32(value)]));
  }
  const data = [];
  for (const [name, { type = 0, shape, bytes }] of Object.entries(tensors)) {
    const offset = data.reduce((total, { length }) => total + length, 0);
    header.push(ggufString(name), u32(shape.length), ...shape.toReversed().map(u64), u32(type), u64(offset));
    data.push(padded(bytes));
  }
  return Buffer.concat([padded(Buffer.concat(header)), ...data]);
}
