/** A dense layer on WebGPU. This file, and so all of `gpu/`, is imported only when one is asked for. */

import type { DenseSettings, StoredDense } from '../formats/stored.js';
import { backendOf } from '../gpu/webgpu/backend.js';
import { GpuBlock, type Tokens } from '../gpu/webgpu/block.js';
import { record, USAGE } from '../gpu/webgpu/device.js';
import { openDevice } from '../gpu/webgpu/open.js';
import { checkInteger, checkKeys, checkNumber, describe, required } from './check.js';
import { DenseLayer } from './dense.js';
import type { Shape } from './layer.js';
import type { DenseRunOptions } from './options.js';
import type { BindOptions, BoundForward, WebGpuFFN } from './webgpu-types.js';

function checkTokens(name: string, buffer: GPUBuffer, offset: number, bytes: number): Tokens {
  if (typeof buffer?.mapAsync !== 'function')
    throw new TypeError(`${name} must be a GPUBuffer, got ${describe(buffer)}`);
  if (!(buffer.usage & USAGE.storage)) {
    throw new TypeError(`${name} must have STORAGE usage (${USAGE.storage}), got usage ${buffer.usage}`);
  }
  checkNumber(`${name}Offset`, offset, 'a multiple of 4 from 0', (n) => n >= 0 && n % 4 === 0);
  if (offset + bytes > buffer.size) {
    throw new RangeError(`${name} must have ${bytes} bytes from offset ${offset}, got ${buffer.size} in all`);
  }
  return { buffer, offset };
}

class WebGpuLayer extends DenseLayer implements WebGpuFFN {
  readonly #block: GpuBlock;

  constructor(shape: Shape, block: GpuBlock, settings: DenseSettings) {
    super(shape, backendOf(block), settings);
    this.#block = block;
  }

  get device(): GPUDevice {
    return this.#block.device.gpu;
  }

  async bind(options: BindOptions): Promise<BoundForward> {
    const block = this.#block;
    checkKeys('options', options, ['x', 'out', 'tokens', 'xOffset', 'outOffset']);
    const { tokens, xOffset = 0, outOffset = 0 } = options;
    checkInteger('tokens', required(tokens), 0, Number.MAX_SAFE_INTEGER);
    const bytes = 4 * tokens * block.widthOf('forward');
    const x = checkTokens('x', options.x, xOffset, bytes);
    const out = checkTokens('out', options.out, outOffset, bytes);
    if (x.buffer === out.buffer && xOffset !== outOffset && Math.abs(xOffset - outOffset) < bytes) {
      throw new RangeError(
        `out must be x itself or apart from it, got ${bytes} bytes at ${xOffset} and at ${outOffset}`,
      );
    }
    const program = await this.enqueue(async () => {
      this.backend();
      const made = await block.device.program(() => block.dispatches('forward', tokens, x, out));
      this.backend();
      return made;
    });
    return {
      encode: (encoder) => {
        if (!('beginComputePass' in Object(encoder) || 'dispatchWorkgroups' in Object(encoder))) {
          throw new TypeError(
            `encoder must be a GPUCommandEncoder or a GPUComputePassEncoder, got ${describe(encoder)}`,
          );
        }
        this.backend();
        block.device.checkAlive();
        record(program, encoder);
      },
    };
  }
}

export async function denseOnWebGpu(
  shape: Shape,
  stored: StoredDense,
  settings: DenseSettings,
  options: DenseRunOptions,
): Promise<WebGpuFFN> {
  return new WebGpuLayer(shape, await GpuBlock.upload(await openDevice(options.device), stored, options), settings);
}
