/** A device, with what its layers share: pipelines, scratch buffers, and the one guarded way to use it. */

import type { Shader } from './shaders/wgsl.js';

// The values of GPUBufferUsage and GPUMapMode, which are not globals under Dawn.
export const USAGE = { mapRead: 1, copySource: 4, copyTarget: 8, uniform: 64, storage: 128 };
const MAP_READ = 1;

/** A long call uses two at a time. */
const KEPT_READBACKS = 2;

/** A wait for the queue takes 100 ms in Firefox, so uploads wait only after this much. */
const MOST_UPLOADING_BYTES = 1 << 25;

const ERROR_FILTERS = ['validation', 'internal', 'out-of-memory'] as const;

/** One run of a shader. `buffers` are in the order that it declares them. */
export interface Dispatch<Name extends string = string> {
  readonly shader: Shader<Name>;
  readonly args: Record<Name, number>;
  readonly buffers: readonly GPUBufferBinding[];
  readonly workgroups: readonly [x: number, y: number];
}

/** Dispatches that are ready to be recorded any number of times. */
export type Program = (pass: GPUComputePassEncoder) => void;

const failure = (what: string, cause: { message: string }): Error =>
  new Error(`WebGPU failed to ${what}: ${cause.message}`, { cause });

export class Device {
  /** The most bytes that one binding can have. */
  readonly bindingBytes: number;
  lost?: GPUDeviceLostInfo;

  readonly #pipelines = new Map<string, Promise<GPUComputePipeline>>();
  readonly #scratch = new Map<string, GPUBuffer>();
  #readbacks: GPUBuffer[] = [];
  #uploadingBytes = 0;

  constructor(
    readonly gpu: GPUDevice,
    /** Whether four bytes are multiplied in one instruction. */
    readonly byteDots: boolean,
  ) {
    this.bindingBytes = Math.min(gpu.limits.maxStorageBufferBindingSize, gpu.limits.maxBufferSize);
    gpu.lost.then((info) => {
      this.lost = info;
    });
  }

  checkAlive(): void {
    const { lost } = this;
    if (lost) throw new Error(`the WebGPU device was lost (${lost.reason}): ${lost.message}`, { cause: lost });
  }

  /**
   * WebGPU reports errors on the side, and goes on with zeros. This makes them rejections. Scopes are a stack that the
   * device's owner also uses, so `work` must be done with the device by the time that it returns.
   */
  async guarded<T>(what: string, work: () => T | Promise<T>): Promise<T> {
    this.checkAlive();
    for (const filter of ERROR_FILTERS) this.gpu.pushErrorScope(filter);
    const working = (async () => work())();
    const scopes = Promise.all(ERROR_FILTERS.map(() => this.gpu.popErrorScope()));
    const [result, errors] = await Promise.allSettled([working, scopes]);
    // A lack of memory comes first, since it causes validation errors too.
    const error = errors.status === 'fulfilled' ? errors.value.find(Boolean) : errors.reason;
    this.checkAlive();
    if (!error && result.status === 'fulfilled') return result.value;
    // A buffer that could not be made must not fail later calls.
    this.#scratch.clear();
    this.#readbacks = [];
    throw failure(what, error ?? (result as PromiseRejectedResult).reason);
  }

  /** The queue keeps a copy of what is written until a later submission has ended, and so has to be waited for. */
  upload(buffer: GPUBuffer, offset: number, bytes: Uint8Array<ArrayBuffer>): Promise<void> {
    const { queue } = this.gpu;
    return this.guarded('upload weights', async () => {
      queue.writeBuffer(buffer, offset, bytes);
      queue.submit([]);
      this.#uploadingBytes += bytes.length;
      if (this.#uploadingBytes < MOST_UPLOADING_BYTES) return;
      this.#uploadingBytes = 0;
      await queue.onSubmittedWorkDone();
    });
  }

  #sizeFor(bytes: number): number {
    return Math.min(2 ** Math.ceil(Math.log2(bytes)), this.bindingBytes);
  }

  /**
   * A buffer that every layer on the device uses, which the queue's order makes safe. One that has been outgrown is
   * collected with the last program that binds it.
   */
  scratch(name: string, bytes: number): GPUBuffer {
    let buffer = this.#scratch.get(name);
    if (!buffer || buffer.size < bytes) {
      const usage = USAGE.storage | USAGE.copySource | USAGE.copyTarget;
      buffer = this.gpu.createBuffer({ label: `swiglu ${name}`, size: this.#sizeFor(bytes), usage });
      this.#scratch.set(name, buffer);
    }
    return buffer;
  }

  #pipeline({ key, source }: Shader): Promise<GPUComputePipeline> {
    let pipeline = this.#pipelines.get(key);
    if (pipeline) return pipeline;
    const label = `swiglu ${key}`;
    pipeline = this.guarded(`compile the shader '${key}'`, () => {
      const module = this.gpu.createShaderModule({ label, code: source() });
      return this.gpu.createComputePipelineAsync({ label, layout: 'auto', compute: { module } });
    });
    this.#pipelines.set(key, pipeline);
    pipeline.catch(() => this.#pipelines.delete(key));
    return pipeline;
  }

  /** `plan` may make scratch buffers. */
  async program(plan: () => Dispatch[]): Promise<Program> {
    const { gpu } = this;
    const dispatches = await this.guarded('make scratch buffers', plan);
    // Deno ends the process at a write of no bytes.
    if (dispatches.length === 0) return () => {};
    const pipelines = await Promise.all(dispatches.map(({ shader }) => this.#pipeline(shader)));
    const groups = await this.guarded('bind buffers', () => {
      const slot = Math.max(256, gpu.limits.minUniformBufferOffsetAlignment);
      const values = new Uint32Array((dispatches.length * slot) / 4);
      const buffer = gpu.createBuffer({ size: values.byteLength, usage: USAGE.uniform | USAGE.copyTarget });
      const bound = dispatches.map(({ shader, args, buffers }, i) => {
        for (const [field, name] of shader.names.entries()) values[(i * slot) / 4 + field] = args[name];
        const resources = [{ buffer, offset: i * slot, size: slot }, ...buffers];
        const entries = resources.map((resource, binding) => ({ binding, resource }));
        return gpu.createBindGroup({ layout: pipelines[i].getBindGroupLayout(0), entries });
      });
      gpu.queue.writeBuffer(buffer, 0, values);
      return bound;
    });
    return (pass) => {
      for (const [i, { workgroups }] of dispatches.entries()) {
        pass.setPipeline(pipelines[i]);
        pass.setBindGroup(0, groups[i]);
        pass.dispatchWorkgroups(workgroups[0], workgroups[1]);
      }
    };
  }

  /**
   * Runs a program, with `input` written first, and lends the first `length` values of `output` to `take`. All that
   * is queued at once, so that no other call comes between.
   */
  async run(
    program: Program,
    input: { buffer: GPUBuffer; values: Float32Array } | undefined,
    output: { buffer: GPUBuffer; length: number },
    take: (values: Float32Array) => void,
  ): Promise<void> {
    const { gpu } = this;
    const bytes = 4 * output.length;
    const readback = await this.guarded('run the layer', async () => {
      let buffer = this.#readbacks.pop();
      if (!buffer || buffer.size < bytes) {
        buffer?.destroy();
        buffer = gpu.createBuffer({ size: this.#sizeFor(bytes), usage: USAGE.mapRead | USAGE.copyTarget });
      }
      if (input) gpu.queue.writeBuffer(input.buffer, 0, input.values);
      const encoder = gpu.createCommandEncoder();
      record(program, encoder);
      encoder.copyBufferToBuffer(output.buffer, 0, buffer, 0, bytes);
      gpu.queue.submit([encoder.finish()]);
      await buffer.mapAsync(MAP_READ, 0, bytes);
      return buffer;
    });
    try {
      take(new Float32Array(readback.getMappedRange(0, bytes)));
    } finally {
      readback.unmap();
      if (this.#readbacks.length < KEPT_READBACKS) this.#readbacks.push(readback);
      else readback.destroy();
    }
  }
}

/** Records a program into a pass, or as a pass of its own. */
export function record(program: Program, into: GPUCommandEncoder | GPUComputePassEncoder): void {
  const pass = 'beginComputePass' in into ? into.beginComputePass({ label: 'swiglu' }) : into;
  program(pass);
  if (pass !== into) pass.end();
}
