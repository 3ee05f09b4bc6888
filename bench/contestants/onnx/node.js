import ort from 'onnxruntime-node';
import { onnxFile } from './model.js';
import { openSession } from './session.js';

export const version = () => ort.env.versions.node;

export const open = (file, { threads }) =>
  openSession(ort, onnxFile(file), file.dModel, { intraOpNumThreads: threads, reuseOutput: true });
