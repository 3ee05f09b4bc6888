/** Matrices on a device that take the same input: gate and up, or down. */

import type { Check } from '../../backend.js';
import { floatBits } from '../../compiler/builder.js';
import { untouchedBuffer } from '../../cpu/host.js';
import { blocksIn, type Layout, layoutOf } from '../../cpu/layout.js';
import type { Precision } from '../../cpu/linear.js';
import { selectEngine } from '../../cpu/select.js';
import type { StoredLinear } from '../../formats/stored.js';
import type { TypeName } from '../../formats/types.js';
import type { Gate } from '../../math/gates.js';
import { outputBytes, packPanels, QUAD } from '../panels.js';
import { chunkTokens, padded, type Run, runs, shardsOf, slicesOf } from '../split.js';
import { type Device, type Dispatch, USAGE } from './device.js';
import type { ProductArgument } from './shaders/product.js';
import { ROUNDED_VECTORS, ROW_THREADS, roundShader, widenShader } from './shaders/rows.js';
import { NARROWEST_WORKGROUP, streamedForm } from './shaders/streamed.js';
import { TILE_TOKENS, tiledForm } from './shaders/tiled.js';

/** A row for each token. `start` and `stride` count floats from the binding's start. */
export interface Rows {
  readonly binding: GPUBufferBinding;
  readonly start: number;
  readonly stride: number;
}

interface Matrix {
  readonly layout: Layout;
  readonly bias?: Float32Array;
  /** One for each shard. */
  readonly buffers: GPUBuffer[];
  /** The collector cannot see a device's memory. These, whose pages are never touched, show it the size. */
  readonly ballast: ArrayBuffer[];
}

/** Enough to start a collection, and little of a page's address space. */
const MOST_BALLAST_BYTES = 1 << 26;

export const rowWorkgroups = (threadsEach: number, rows: number): [number, number] => [
  Math.ceil(threadsEach / ROW_THREADS),
  rows,
];

export class Projection {
  readonly outputs: number;
  readonly inputs: number;
  /** Whether the input is rounded to int8. */
  readonly rounded: boolean;
  readonly #matrices: readonly Matrix[];
  readonly #shards: readonly Run[];

  constructor(
    private readonly device: Device,
    linears: readonly StoredLinear[],
    private readonly precision: Precision,
  ) {
    const { dtype, compute = 'int8' } = precision;
    this.outputs = linears[0].weight.rows;
    this.inputs = linears[0].weight.columns;
    this.#matrices = linears.map(({ weight, bias }) => ({
      layout: layoutOf(dtype ?? weight.type),
      bias: bias?.slice(),
      buffers: [],
      ballast: [],
    }));
    this.rounded = compute === 'int8' && device.byteDots && this.#matrices.every(({ layout }) => layout.codes);
    const bytesEach = Math.max(...this.#matrices.map(({ layout }) => outputBytes(layout, this.inputs)));
    this.#shards = shardsOf(this.outputs, bytesEach, {
      bytes: device.bindingBytes,
      outputs: NARROWEST_WORKGROUP * device.gpu.limits.maxComputeWorkgroupsPerDimension,
    });
  }

  get types(): TypeName[] {
    return this.#matrices.map(({ layout }) => layout.name as TypeName);
  }

  get bytes(): number {
    return this.#matrices.flatMap(({ buffers }) => buffers).reduce((sum, { size }) => sum + size, 0);
  }

  free(): void {
    for (const { buffers, ballast } of this.#matrices) {
      for (const buffer of buffers) buffer.destroy();
      ballast.length = 0;
    }
  }

  async upload(linears: readonly StoredLinear[]): Promise<void> {
    const { device, inputs } = this;
    const { gpu } = device;
    const { engine } = selectEngine();
    for (const [i, { layout, buffers, ballast }] of this.#matrices.entries()) {
      for (const shard of this.#shards) {
        const size = padded(shard.count) * outputBytes(layout, inputs);
        const buffer = await device.guarded(`make a buffer of ${size} bytes for weights`, () =>
          gpu.createBuffer({ label: 'swiglu weights', size, usage: USAGE.storage | USAGE.copyTarget }),
        );
        buffers.push(buffer);
        ballast.push(untouchedBuffer(Math.min(size, MOST_BALLAST_BYTES)));
        let offset = 0;
        for await (const band of packPanels(engine, linears[i], shard, this.precision.dtype)) {
          await device.upload(buffer, offset, band);
          offset += band.length;
        }
      }
    }
  }

  /** The dispatches that take padded rows of `input` to `output`, whose padding is filled with zeros. */
  dispatches(
    tokens: number,
    input: Rows,
    output: Rows,
    { gate, residual }: { gate?: Gate; residual?: Rows },
  ): Dispatch[] {
    const { device, rounded, outputs, inputs } = this;
    const records = blocksIn(inputs);
    const steps: Dispatch[] = [];
    let [source, inputStart] = [input.binding, input.start / QUAD];
    if (rounded) {
      const codes = { buffer: device.scratch('rounded', 16 * ROUNDED_VECTORS * records * tokens) };
      steps.push({
        shader: roundShader,
        args: { start: inputStart, records },
        buffers: [source, codes],
        workgroups: rowWorkgroups(records, tokens),
      });
      [source, inputStart] = [codes, 0];
    }

    const layouts = this.#matrices.map(({ layout }) => layout);
    const product = { layouts, rounded, variant: gate?.variant, residual: residual !== undefined };
    const slices = slicesOf(outputs, inputs, QUAD);
    const form = tokens < TILE_TOKENS ? streamedForm(product, tokens, slices) : tiledForm(product);
    for (const [i, { first, count }] of this.#shards.entries()) {
      const args: Record<ProductArgument, number> = {
        tokens,
        records,
        slices,
        inputStart,
        residualStart: ((residual?.start ?? 0) + first) / QUAD,
        residualStride: (residual?.stride ?? 0) / QUAD,
        outputs: count,
        quads: padded(count) / QUAD,
        columns: Math.min(padded(count), output.stride - first),
        outputStart: output.start + first,
        outputStride: output.stride,
        beta: floatBits(gate?.beta ?? 0),
        limit: floatBits(gate?.limit ?? 0),
      };
      const weights = this.#matrices.map(({ buffers }) => ({ buffer: buffers[i] }));
      steps.push({
        shader: form.shader,
        args,
        buffers: [...weights, source, ...(residual ? [residual.binding] : []), output.binding],
        // Workgroups that read the same weights are neighbours, so that they find them in the cache.
        workgroups: [Math.ceil(tokens / form.tokens), Math.ceil(args.columns / form.outputs)],
      });
    }
    return steps;
  }

  /** The matrices, which the device widens to float32 as they are read. Bands start at a whole block. */
  widened(check: Check): StoredLinear[] {
    const { outputs: rows, inputs: columns } = this;
    return this.#matrices.map((matrix) => {
      const read = async (firstRow: number, count: number, into: Uint8Array): Promise<void> => {
        const most = chunkTokens(columns, this.device.bindingBytes);
        for (const [i, shard] of this.#shards.entries()) {
          const [start, end] = [Math.max(firstRow, shard.first), Math.min(firstRow + count, shard.first + shard.count)];
          for (const band of runs(Math.max(0, end - start), most, start)) {
            check();
            await this.#widen(
              matrix.layout,
              matrix.buffers[i],
              { ...band, first: band.first - shard.first },
              (values) =>
                new Float32Array(into.buffer, into.byteOffset, count * columns).set(
                  values,
                  (band.first - firstRow) * columns,
                ),
            );
          }
        }
      };
      return { weight: { type: 'f32', rows, columns, read }, bias: matrix.bias?.slice() };
    });
  }

  async #widen(layout: Layout, weights: GPUBuffer, rows: Run, take: (values: Float32Array) => void): Promise<void> {
    const { device, inputs: width } = this;
    const quads = Math.ceil(rows.count / QUAD);
    const buffer = await device.guarded('make scratch buffers', () =>
      device.scratch('output', 4 * QUAD * quads * width),
    );
    const program = await device.program(() => [
      {
        shader: widenShader(layout),
        args: { firstQuad: rows.first / QUAD, records: blocksIn(width), width },
        buffers: [{ buffer: weights }, { buffer }],
        workgroups: rowWorkgroups(width / QUAD, quads),
      },
    ]);
    await device.run(program, undefined, { buffer, length: rows.count * width }, take);
  }
}
