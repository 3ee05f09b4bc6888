// Work past a limit of the device is split.

import { expect, test } from 'vitest';
import { GpuBlock } from '../../dist/gpu/webgpu/block.js';
import { Device } from '../../dist/gpu/webgpu/device.js';
import { expectSameBits, forwardCheck } from '../support/compare.js';
import { randomValues, randomWeights } from '../support/random.js';
import { roundToHalf } from '../support/rounding.js';
import { randomStoredBlock } from '../support/stored.js';
import { altered, bufferOf, plainDevice, submitAndRead } from './devices.js';
import { target } from './targets.js';

const device = await plainDevice();
const { maxStorageBufferBindingSize, maxComputeWorkgroupsPerDimension } = device.limits;

test('matrices larger than one binding', async () => {
  const [dModel, dHidden] = [4096, 8200];
  const data = randomValues(dModel * dHidden, 1, 1 / 64);
  expect(data.byteLength).toBeGreaterThan(maxStorageBufferBindingSize);
  const weights = { up: { data, dims: [dHidden, dModel] }, down: { data, dims: [dModel, dHidden] } };
  const options = { variant: 'gelu' };
  const x = randomValues(dModel, 2);
  forwardCheck(weights, x, options)(await (await target.createFFN({ weights, device, ...options })).forward(x));
});

test('more tokens than a dispatch has workgroups, in a buffer larger than one binding', async () => {
  const [dModel, tokens, period] = [512, 65_537, 61];
  expect(tokens).toBeGreaterThan(maxComputeWorkgroupsPerDimension);
  expect(4 * tokens * dModel).toBeGreaterThan(maxStorageBufferBindingSize);
  const options = { variant: 'gelu', normalize: true };
  const weights = randomWeights(dModel, 32, { gated: false });
  const few = randomValues(period * dModel, 1);
  const layer = await target.createFFN({ weights, device, ...options });
  const buffer = bufferOf(
    device,
    new Float32Array(tokens * dModel).map((_, i) => few[i % few.length]),
  );
  const y = await submitAndRead(device, buffer, (await layer.bind({ x: buffer, out: buffer, tokens })).encode);
  buffer.destroy();
  forwardCheck(weights, few, options)(y.subarray(0, few.length));
  expect(y.findIndex((value, i) => value !== y[i % few.length])).toBe(-1);
});

test('the widest layer, which has more outputs than a dispatch has workgroups for', async () => {
  const weights = randomWeights(1, 2 ** 20, { gated: false });
  for (const matrix of Object.values(weights)) matrix.data = matrix.data.map(roundToHalf);
  const options = { weights, variant: 'relu', device };
  const x = Float32Array.of(1.5);
  forwardCheck(weights, x, options)(await (await target.createFFN({ ...options, dtype: 'f16' })).forward(x));
  await expect(target.createFFN(options)).rejects.toThrow(
    /32 rows of a matrix must fit one buffer, which on this device is 134217728 bytes/,
  );
});

test('splitting changes no bit', async () => {
  const bytes = 50_000;
  const small = altered(device, {
    limits: altered(device.limits, { maxBufferSize: bytes }),
    createBuffer(descriptor) {
      expect(descriptor.size).toBeLessThanOrEqual(bytes);
      return device.createBuffer(descriptor);
    },
  });
  for (const [types, dModel, dHidden] of [
    [['f32'], 131, 290],
    [['q4_0', 'q4_0', 'f16'], 256, 608],
  ]) {
    const block = { ...randomStoredBlock(types, dModel, dHidden), residual: true };
    for (const part of ['gate', 'up', 'down']) block[part].bias = randomValues(block[part].weight.rows, 5);
    const [whole, split] = [await target.buildLayer(block), await target.buildLayer(block, { device: small })];
    const x = randomValues(65 * dModel, 1);
    for (const method of ['forward', 'hidden']) expectSameBits(await split[method](x), await whole[method](x), method);
    const [expected, actual] = [await whole.weights(), await split.weights()];
    for (const part of ['gate', 'up', 'down']) expectSameBits(actual[part].data, expected[part].data, part);
  }
});

test('an upload seldom waits for the queue, which Firefox looks at ten times a second', async () => {
  let waits = 0;
  const onSubmittedWorkDone = () => ++waits && device.queue.onSubmittedWorkDone();
  const counting = altered(device, { queue: altered(device.queue, { onSubmittedWorkDone }) });
  // 48 MiB, in twelve bands.
  (await GpuBlock.upload(new Device(counting, false), randomStoredBlock(['f32'], 1024, 4096), {})).free();
  expect(waits).toBe(1);
});

test('no tokens take no write, since Deno ends the process at an empty one', async () => {
  const writeBuffer = () => expect.unreachable();
  await new Device(altered(device, { queue: altered(device.queue, { writeBuffer }) }), false).program(() => []);
});
