// What docs/webgpu.md leaves to the reader: tokens, weights, a device and its buffers.

import { create } from 'webgpu';

const STORAGE = 0x80;
export const x = new Float32Array(32 * 64).fill(0.5);
const matrix = { data: new Float32Array(64 * 64).fill(0.01), dims: [64, 64] };
export const weights = { gate: matrix, up: matrix, down: matrix };
// src/gpu/webgpu/dawn.ts says why this is kept, and why it has this flag.
export const gpu = create(['disable-dawn-features=use_vulkan_zero_initialize_workgroup_memory_extension']);
const device = await ((await gpu.requestAdapter()) as GPUAdapter).requestDevice();
export const [inputBuffer, outputBuffer] = [0, 1].map(() =>
  device.createBuffer({ size: x.byteLength, usage: STORAGE }),
);
