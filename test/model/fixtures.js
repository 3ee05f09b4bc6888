// The tiny decoders that scripts/make_model_fixtures.py wrote, and what transformers computes with them.

import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished } from 'vitest';
import { loadModel } from '../../dist/model/index.js';
import { copyOf, editJson } from '../checkpoint/files.js';
import { copiedAs } from '../support/outside.js';
import { fromRoot } from '../support/process.js';

const LOGIT_TOLERANCE = 1e-4;

export const modelPath = (...path) => join(fromRoot('test/fixtures/models'), ...path);
const reference = JSON.parse(readFileSync(modelPath('expected.json'), 'utf8'));
export const { cases } = reference;

/** A model that lasts for one test. */
export async function open(source, options) {
  const model = await loadModel(source, options);
  onTestFinished(() => model.dispose());
  return model;
}

export const openOn = ({ backend, threads }, source, options) =>
  open(source, { backend, threads, tokenizer: false, ...options });

/** The name of a model here, as the helpers for the layers' checkpoints take it. */
export const asCheckpoint = (name) => `../models/${name}`;

export function withSettings(name, settings) {
  const folder = copyOf(asCheckpoint(name));
  editJson(join(folder, 'config.json'), (config) => ({ ...config, ...settings }));
  return folder;
}

export const largestDifference = (actual, expected) =>
  expected.reduce((most, value, i) => Math.max(most, Math.abs(actual[i] - value)), 0);

export async function expectLogitsOf(name, model, tolerance = LOGIT_TOLERANCE) {
  const size = model.vocabularySize;
  const logits = await model.logits(cases[name].ids);
  const kept = reference.positions.flatMap((position) => [...logits.subarray(position * size, (position + 1) * size)]);
  const expected = copiedAs(Float32Array, readFileSync(modelPath(name, 'logits.f32')));
  expect(kept.length).toBe(expected.length);
  expect(largestDifference(kept, expected), name).toBeLessThan(tolerance);
}

export async function collect(generation) {
  const tokens = [];
  for await (const token of generation) tokens.push(token);
  return { ids: tokens.map(({ id }) => id), text: tokens.map(({ text }) => text).join(''), tokens };
}
