import { type Block, floatsOf, type Machine } from '../machines/machine.js';
import { type Program, type Region, writeSlot } from './program.js';

/** The memory of one running job. It is shared by all layers, and grows to the largest need, which is bounded. */
export class Lane {
  private readonly blocks: Partial<Record<Region, Block>> = {};
  private loaded?: Program;
  private words: Uint32Array = new Uint32Array(0);
  private readonly addresses: Record<Region, number> = { input: 0, output: 0, work: 0, data: 0 };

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
    const { addresses } = this;
    const fresh = program !== this.loaded;
    if (fresh) {
      this.loaded = undefined;
      const { address, bytes } = this.block('data', program.data.byteLength);
      addresses.data = address;
      addresses.work = this.block('work', program.workBytes).address;
      this.words = new Uint32Array(bytes.buffer, bytes.byteOffset, program.data.length);
      this.words.set(program.data);
      this.schedule.set(program.schedule);
      this.schedule[0] = address;
      this.loaded = program;
    } else if (input === addresses.input && output === addresses.output) {
      // Writing the same words again would only take them out of the other threads' caches.
      return;
    }
    addresses.input = input;
    addresses.output = output;
    for (const { word, region, offset } of program.patches) {
      if (fresh || region === 'input' || region === 'output') writeSlot(this.words, word, addresses[region] + offset);
    }
  }
}
