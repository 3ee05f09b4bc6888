import { readFileSync } from 'node:fs';
import * as ort from 'onnxruntime-web';
import { onnxFile } from './model.js';
import { openSession } from './session.js';

export const version = () => ort.env.versions.web;

export function open(file, { threads }) {
  ort.env.wasm.numThreads = threads;
  return openSession(ort, readFileSync(onnxFile(file)), file.dModel, { executionProviders: ['wasm'] });
}
