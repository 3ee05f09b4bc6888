/** Finds a device, and tries it against the CPU before any layer trusts it. */

import { faultOf } from '../trial.js';
import { backendOf } from './backend.js';
import { GpuBlock } from './block.js';
import { systemGpu } from './dawn.js';
import { Device } from './device.js';
import { TILE_TOKENS } from './shaders/tiled.js';

const devices = new WeakMap<GPUDevice, Promise<Device>>();
let own: Promise<GPUDevice> | undefined;

async function requestDevice(): Promise<GPUDevice> {
  const gpu = await systemGpu();
  const adapter = await gpu?.requestAdapter({ powerPreference: 'high-performance' });
  if (!adapter) {
    const reason = gpu ? 'there is no adapter' : 'there is no navigator.gpu, which also needs a secure context';
    throw new RangeError(`backend 'webgpu' is not available: ${reason}`);
  }
  const { maxBufferSize, maxStorageBufferBindingSize } = adapter.limits;
  return adapter.requestDevice({ label: 'swiglu', requiredLimits: { maxBufferSize, maxStorageBufferBindingSize } });
}

/** One device serves all layers, until it is lost. */
function ownDevice(): Promise<GPUDevice> {
  if (own) return own;
  const forget = (): void => {
    own = undefined;
  };
  own = requestDevice();
  own.then(({ lost }) => lost).then(forget, forget);
  return own;
}

async function hasByteDots(gpu: GPUDevice): Promise<boolean> {
  // Metal has no such instruction, and the code that stands in for it is slower than floats.
  if (gpu.adapterInfo.vendor === 'apple') return false;
  // A device does not say which instance it came from, so the compiler is asked.
  gpu.pushErrorScope('validation');
  gpu.createShaderModule({ code: 'requires packed_4x8_integer_dot_product;' });
  return !(await gpu.popErrorScope());
}

async function verified(gpu: GPUDevice): Promise<Device> {
  const device = new Device(gpu, await hasByteDots(gpu));
  const fault = await faultOf(async (stored) => backendOf(await GpuBlock.upload(device, stored, {})), [1, TILE_TOKENS]);
  if (!fault) return device;
  const { vendor, architecture, description } = gpu.adapterInfo;
  const name = [vendor, architecture, description].filter(Boolean).join(' ');
  throw new Error(`the WebGPU device (${name}) gives wrong results, so its driver may be faulty: ${fault}`);
}

export async function openDevice(given?: GPUDevice): Promise<Device> {
  const gpu = given ?? (await ownDevice());
  let device = devices.get(gpu);
  if (!device) {
    device = verified(gpu);
    devices.set(gpu, device);
    device.catch(() => devices.delete(gpu));
  }
  return device;
}
