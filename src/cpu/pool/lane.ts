import { type Block, floatsOf, type Machine } from '../machines/machine.js';
import { type Program, patchIndex, REGIONS, type Region } from './program.js';

/** The memory of one running job. It is shared by all layers, and grows to the largest need, which is bounded. */
export class Lane {
  /** The addresses of the next program's further arrays. */
  readonly attached: number[] = [];
  private readonly blocks: Partial<Record<Region, Block>> = {};
  private loaded?: Program;
  private words: Int32Array = new Int32Array(0);
  /** What each region of the loaded program is bound to. */
  private readonly addresses: number[] = [];

  constructor(
    private readonly machine: Machine,
    private readonly schedule: Float64Array,
  ) {}

  block(region: Region, bytes: number): Block {
    const old = this.blocks[region];
    if (old && old.bytes.length >= bytes) return old;
    // Doubling keeps a slowly rising need from allocating every time. Only the pages that are touched count.
    const block = this.machine.allocate(Math.max(bytes, 2 * (old?.bytes.length ?? 2048)));
    old?.free();
    this.blocks[region] = block;
    return block;
  }

  floats(region: Region, count: number): Float32Array {
    return floatsOf(this.block(region, 4 * count), count);
  }

  /** Makes a program the one that the lane's threads will run. */
  load(program: Program, input: number, output: number): void {
    if (program !== this.loaded) {
      this.loaded = undefined;
      const { address, bytes } = this.block('data', 4 * program.data.length);
      if (4 * this.words.length !== bytes.length)
        this.words = new Int32Array(bytes.buffer, bytes.byteOffset, bytes.length / 4);
      this.words.set(program.data);
      this.schedule.set(program.schedule);
      this.schedule[0] = address;
      for (let i = 0; i < program.patches.length; i++) this.addresses[i] = -1;
      this.bind(program, 'data', address);
      this.bind(program, 'work', this.block('work', program.workBytes).address);
      this.loaded = program;
    }
    this.bind(program, 'input', input);
    this.bind(program, 'output', output);
    for (let i = 0; i < program.patches.length - REGIONS.length; i++) this.bind(program, i, this.attached[i]);
  }

  private bind({ data, patches }: Program, region: Region | number, address: number): void {
    const index = patchIndex(region);
    // Writing the same words again would only take them out of the other threads' caches.
    if (this.addresses[index] === address) return;
    this.addresses[index] = address;
    const [low, high] = [address >>> 0, Math.floor(address / 2 ** 32)];
    for (const word of patches[index]) {
      const sum = low + data[word];
      this.words[word] = sum;
      this.words[word + 1] = sum < 2 ** 32 ? high : high + 1;
    }
  }
}
