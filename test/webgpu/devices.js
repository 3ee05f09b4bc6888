// A device such as a user would bring, and ways to make it misbehave.

import { systemGpu } from '../../dist/gpu/webgpu/dawn.js';
import { once } from '../support/once.js';

const [MAP_READ, COPY_SRC, STORAGE] = [1, 4, 128];
export const COPY_DST = 8;

export const newDevice = async () => (await (await systemGpu()).requestAdapter()).requestDevice();

/** It has the default limits and no optional feature. */
export const plainDevice = once(newDevice);

/** The object with some members replaced. To the library it is another device. */
export const altered = (object, members) =>
  new Proxy(object, {
    get(_, name) {
      if (name in members) return members[name];
      return typeof object[name] === 'function' ? object[name].bind(object) : object[name];
    },
  });

export function bufferOf(device, values, usage = STORAGE | COPY_SRC | COPY_DST) {
  const buffer = device.createBuffer({ size: values.byteLength, usage });
  device.queue.writeBuffer(buffer, 0, values);
  return buffer;
}

/** Submits what `record` records, then gives all of a buffer. Throws on a validation error. */
export async function submitAndRead(device, buffer, record) {
  device.pushErrorScope('validation');
  const readback = device.createBuffer({ size: buffer.size, usage: MAP_READ | COPY_DST });
  const encoder = device.createCommandEncoder();
  record(encoder);
  encoder.copyBufferToBuffer(buffer, 0, readback, 0, buffer.size);
  device.queue.submit([encoder.finish()]);
  const error = await device.popErrorScope();
  if (error) throw new Error(error.message);
  await readback.mapAsync(MAP_READ);
  const values = new Float32Array(readback.getMappedRange()).slice();
  readback.destroy();
  return values;
}
