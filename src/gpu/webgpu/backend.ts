/** The WebGPU back end as layers see it. Arguments arrive checked. */

import type { DenseBackend, TokenFunction } from '../../backend.js';
import { runs } from '../split.js';
import type { GpuBlock, Result } from './block.js';
import type { Program } from './device.js';

/** Programs are kept for this many token counts. */
const KEPT_PROGRAMS = 16;

interface Staged {
  readonly program: Program;
  readonly input: GPUBuffer;
  readonly output: GPUBuffer;
}

/** Browsers refuse to upload from a buffer that can be resized, and Dawn ends the process at a shared one. */
const uploadable = (values: Float32Array): Float32Array =>
  values.buffer instanceof ArrayBuffer && !values.buffer.resizable ? values : values.slice();

/** A function from arrays to arrays, which go through scratch buffers a chunk at a time. */
function tokenFunction(block: GpuBlock, result: Result): TokenFunction {
  const { device } = block;
  const [inputWidth, outputWidth] = [block.gateUp.inputs, block.widthOf(result)];
  const kept = new Map<number, Staged>();

  async function stage(tokens: number): Promise<Staged> {
    const [input, output] = await device.guarded('make scratch buffers', () => [
      device.scratch('input', 4 * tokens * inputWidth),
      device.scratch('output', 4 * tokens * outputWidth),
    ]);
    const program = await device.program(() =>
      block.dispatches(result, tokens, { buffer: input, offset: 0 }, { buffer: output, offset: 0 }),
    );
    if (kept.size === KEPT_PROGRAMS) kept.clear();
    kept.set(tokens, { program, input, output });
    return { program, input, output };
  }

  return {
    outputWidth,
    async run(tokens, x, out, check) {
      const chunks = runs(tokens, block.chunk);
      // Two chunks are under way, so that one is copied while the other is computed.
      const work = async (): Promise<void> => {
        for (let chunk = chunks.shift(); chunk; chunk = chunks.shift()) {
          const { first, count } = chunk;
          const { program, input, output } = kept.get(count) ?? (await stage(count));
          check();
          const values = uploadable(
            new Float32Array(x.buffer, x.byteOffset + 4 * first * inputWidth, count * inputWidth),
          );
          await device.run(program, { buffer: input, values }, { buffer: output, length: count * outputWidth }, (y) => {
            check();
            out.set(y, first * outputWidth);
          });
        }
      };
      check();
      // Nothing may be written once the call has failed.
      for (const outcome of await Promise.allSettled([work(), work()])) {
        if (outcome.status === 'rejected') throw outcome.reason;
      }
    },
  };
}

export function backendOf(block: GpuBlock): DenseBackend {
  const { device, gateUp, down } = block;
  const { vendor, architecture } = device.gpu.adapterInfo;
  return {
    forward: tokenFunction(block, 'forward'),
    hidden: tokenFunction(block, 'hidden'),
    info: () => ({
      backend: 'webgpu',
      isa: `${vendor} ${architecture}`.trim() || 'wgsl',
      threads: 1,
      compute: gateUp.rounded || down.rounded ? 'int8' : 'f32',
      bytes: gateUp.bytes + down.bytes,
    }),
    types: [...gateUp.types, ...down.types],
    async read(check) {
      const [up, gate] = gateUp.widened(check).reverse();
      return { gate, up, down: down.widened(check)[0] };
    },
    free: () => block.free(),
  };
}
