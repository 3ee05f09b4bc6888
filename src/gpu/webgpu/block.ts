/** A dense layer on a device, as dispatches from one buffer to another. */

import { BLOCK } from '../../cpu/layout.js';
import type { Precision } from '../../cpu/linear.js';
import type { DenseSettings, StoredDense } from '../../formats/stored.js';
import { QUAD } from '../panels.js';
import { chunkTokens, padded, runs } from '../split.js';
import type { Device, Dispatch } from './device.js';
import { Projection, type Rows, rowWorkgroups } from './projection.js';
import { normalizeShader, padShader } from './shaders/rows.js';

/** Where tokens lie, as float32 rows with nothing between them. `offset` is in bytes. */
export interface Tokens {
  readonly buffer: GPUBuffer;
  readonly offset: number;
}

/** What to compute. */
export type Result = 'forward' | 'hidden';

export class GpuBlock {
  /** The most tokens that scratch buffers hold. */
  readonly chunk: number;

  private constructor(
    readonly device: Device,
    readonly gateUp: Projection,
    readonly down: Projection,
    private readonly settings: DenseSettings,
  ) {
    // A binding starts at or before its first token.
    const bytes = device.bindingBytes - device.gpu.limits.minStorageBufferOffsetAlignment;
    this.chunk = chunkTokens(Math.max(gateUp.inputs, gateUp.outputs), bytes);
  }

  static async upload(device: Device, stored: StoredDense, { dtype, compute }: Precision): Promise<GpuBlock> {
    const { gate, up, down, activation, residual, normalize } = stored;
    const linears = [gate ? [gate, up] : [up], [down]];
    const projections = linears.map((matrices) => new Projection(device, matrices, { dtype, compute }));
    const block = new GpuBlock(device, projections[0], projections[1], { activation, residual, normalize });
    try {
      for (const [i, projection] of projections.entries()) await projection.upload(linears[i]);
    } catch (error) {
      block.free();
      throw error;
    }
    return block;
  }

  free(): void {
    this.gateUp.free();
    this.down.free();
  }

  widthOf(result: Result): number {
    return (result === 'hidden' ? this.gateUp : this.down).outputs;
  }

  dispatches(result: Result, tokens: number, x: Tokens, out: Tokens): Dispatch[] {
    const alignment = this.device.gpu.limits.minStorageBufferOffsetAlignment;
    return runs(tokens, this.chunk).flatMap(({ first, count }) => {
      const rowsIn = ({ buffer, offset }: Tokens, stride: number): Rows => {
        const at = offset + 4 * first * stride;
        const skipped = at % alignment;
        return {
          binding: { buffer, offset: at - skipped, size: skipped + 4 * count * stride },
          start: skipped / 4,
          stride,
        };
      };
      return this.#chunk(result, count, rowsIn(x, this.gateUp.inputs), rowsIn(out, this.widthOf(result)));
    });
  }

  #scratchRows(name: string, tokens: number, width: number): Rows {
    const stride = padded(width);
    return { binding: { buffer: this.device.scratch(name, 4 * tokens * stride) }, start: 0, stride };
  }

  #chunk(result: Result, tokens: number, given: Rows, out: Rows): Dispatch[] {
    const { gateUp, down } = this;
    const { activation: gate, residual, normalize } = this.settings;
    const steps: Dispatch[] = [];
    let x = given;
    // A dispatch cannot read a buffer through one binding and write it through another, even in different places.
    const clash = residual && given.binding.buffer === out.binding.buffer;
    if (given.stride % BLOCK !== 0 || given.start % QUAD !== 0 || clash) {
      x = this.#scratchRows('padded', tokens, given.stride);
      steps.push({
        shader: padShader,
        args: { start: given.start, width: given.stride, stride: x.stride },
        buffers: [given.binding, x.binding],
        workgroups: rowWorkgroups(x.stride, tokens),
      });
    }
    if (result === 'hidden') return [...steps, ...gateUp.dispatches(tokens, x, out, { gate })];

    const hidden = this.#scratchRows('hidden', tokens, gateUp.outputs);
    steps.push(
      ...gateUp.dispatches(tokens, x, hidden, { gate }),
      ...down.dispatches(tokens, hidden, out, { residual: residual ? x : undefined }),
    );
    if (normalize) {
      const args = { start: out.start, width: out.stride };
      steps.push({ shader: normalizeShader, args, buffers: [out.binding], workgroups: [1, tokens] });
    }
    return steps;
  }
}
