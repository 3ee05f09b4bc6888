/** The block as llama.cpp's graph builds it. Methods: 'plain' buffers, or 'repack' for the matrices that allow it. */

import koffi from 'koffi';
import { TYPE_IDS } from '../../weights/codec.js';
import { readTensor } from '../../weights/read.js';
import { Arena, startBackend } from './backend.js';
import { ggml } from './library.js';

const I32 = 26;
let cpu;

export const version = () => ggml.version();

/** Asks as llama.cpp does: whether the device would multiply by this weight where it now lies. */
function canMultiply(weight, { columns, experts }) {
  const trial = new Arena();
  const { context } = trial;
  const x = ggml.new_tensor_3d(context, TYPE_IDS.f32, columns, 1, 1);
  const product = experts
    ? ggml.mul_mat_id(context, weight, x, ggml.new_tensor_3d(context, I32, 1, 1, 1))
    : ggml.mul_mat(context, weight, x);
  const supported = ggml.backend_dev_supports_op(cpu.device, product);
  trial.free();
  return supported;
}

function placeWeight(stored, bufferTypes) {
  for (const bufferType of bufferTypes) {
    const arena = new Arena();
    const { type, columns, rows, experts = 1 } = stored;
    const tensor = ggml.new_tensor_3d(arena.context, TYPE_IDS[type], columns, rows, experts);
    arena.allocate(bufferType);
    if (canMultiply(tensor, stored)) return { arena, tensor, repacked: bufferType !== cpu.plainType };
    arena.free();
  }
  throw new Error(`ggml cannot multiply by ${stored.type}`);
}

function block(context, multiply, { gate, up, down }, x) {
  return multiply(down.tensor, ggml.swiglu_split(context, multiply(gate.tensor, x), multiply(up.tensor, x)));
}

function mixture(context, weights, x, { dModel, experts, topK }, tokens) {
  const logits = ggml.mul_mat(context, weights.router.tensor, x);
  const chosen = ggml.argsort_top_k(context, logits, topK);
  const chosenLogits = ggml.get_rows(context, ggml.reshape_3d(context, logits, 1, experts, tokens), chosen);
  const shares = ggml.soft_max(context, ggml.reshape_2d(context, chosenLogits, topK, tokens));
  const multiply = (weight, input) => ggml.mul_mat_id(context, weight, input, chosen);
  const results = block(context, multiply, weights, ggml.reshape_3d(context, x, dModel, 1, tokens));
  const weighted = ggml.mul(context, results, ggml.reshape_3d(context, shares, 1, topK, tokens));
  const slot = (k) => ggml.view_2d(context, weighted, dModel, tokens, 4 * dModel * topK, 4 * dModel * k);
  return Array.from({ length: topK }, (_, k) => slot(k)).reduce((a, b) => ggml.add(context, a, b));
}

function prepare(file, weights, input, tokens) {
  const arena = new Arena();
  const { context } = arena;
  const x = ggml.new_tensor_3d(context, TYPE_IDS.f32, file.dModel, tokens, 1);
  const y = file.experts
    ? mixture(context, weights, x, file, tokens)
    : block(context, (weight, values) => ggml.mul_mat(context, weight, values), weights, x);
  const graph = ggml.new_graph(context);
  ggml.build_forward_expand(graph, y);
  arena.allocate(cpu.plainType);
  const plan = ggml.backend_graph_plan_create(cpu.backend, graph);
  // The input and output stay in ggml's memory, so that it pays for no copy.
  ggml.backend_tensor_set(x, input, 0, input.byteLength);
  return {
    call: () => ggml.backend_graph_plan_compute(cpu.backend, plan),
    result: () => new Float32Array(koffi.view(ggml.get_data(y), input.byteLength)).slice(),
    release() {
      ggml.backend_graph_plan_free(cpu.backend, plan);
      arena.free();
    },
  };
}

export function open(file, { method, threads, library }) {
  cpu ??= startBackend(threads, library);
  const bufferTypes = [...(method === 'repack' ? cpu.repackingTypes : []), cpu.plainType];
  const weights = Object.fromEntries(
    Object.entries(file.tensors).map(([role, stored]) => [role, placeWeight(stored, bufferTypes)]),
  );
  const close = () => {
    for (const { arena } of Object.values(weights)) arena.free();
  };
  if (method === 'repack' && !Object.values(weights).some(({ repacked }) => repacked)) {
    close();
    return undefined;
  }
  for (const [role, { tensor }] of Object.entries(weights)) {
    ggml.backend_tensor_set(tensor, readTensor(file, role), 0, file.tensors[role].bytes);
  }
  return { prepare: (input, tokens) => prepare(file, weights, input, tokens), close };
}
