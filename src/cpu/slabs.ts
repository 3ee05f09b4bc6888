import type { Block, Machine } from './machines/machine.js';
import { Offsets } from './offsets.js';

/** A machine gives huge pages to a block of this size by itself. */
const LARGEST_PIECE_BYTES = 8 << 20;
/** A slab's last huge page may be mostly unused, so there is no slab until that is little beside the rest. */
const BYTES_BEFORE_SLABS = 16 << 20;
const SLAB_BYTES = 64 << 20;

/**
 * Memory for matrices that are freed together. Many small ones, as in a mixture or a small model, are cut from large
 * blocks, whose huge pages are ten times as quick to fill. What is never touched takes no memory.
 */
export class Slabs {
  private readonly slabs: Block[] = [];
  private readonly offsets = new Offsets();
  private total = 0;

  constructor(private readonly machine: Machine) {}

  allocate(bytes: number): Block {
    const { machine, slabs, offsets } = this;
    this.total += bytes;
    if (!machine.willFill || bytes >= LARGEST_PIECE_BYTES || this.total < BYTES_BEFORE_SLABS) {
      return machine.allocate(bytes);
    }
    if (slabs.length === 0 || offsets.used + bytes > SLAB_BYTES) {
      slabs.push(machine.allocate(SLAB_BYTES));
      offsets.used = 0;
    }
    const [slab, start] = [slabs[slabs.length - 1], offsets.take(bytes)];
    return { address: slab.address + start, bytes: slab.bytes.subarray(start, start + bytes), free() {} };
  }

  free(): void {
    for (const slab of this.slabs.splice(0)) slab.free();
  }
}
