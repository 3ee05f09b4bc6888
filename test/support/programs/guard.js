// Puts every block of a machine, and the caller's arrays, against a page that cannot be touched. A block that is freed
// or collected cannot be touched either. It works inside WebAssembly's memory too, where a touch is a trap.

import { createRequire } from 'node:module';
import { ALIGNMENT, roundUp } from '../../../dist/cpu/machines/machine.js';
import { Lane } from '../../../dist/cpu/pool/lane.js';
import { Pool } from '../../../dist/cpu/pool/pool.js';
import { selectEngine } from '../../../dist/cpu/select.js';

const koffi = createRequire(import.meta.url)('koffi');
const libc = koffi.load(null);
const mprotect = libc.func('int mprotect(intptr_t, size_t, int)');
const madvise = libc.func('int madvise(intptr_t, size_t, int)');
const PAGE = libc.func('int getpagesize()')();
const [NONE, READ, READ_WRITE] = [0, 1, 3];
const MADV_DONTNEED = 4;

/** No address is used twice. It reaches past 2 GiB, where WebAssembly's addresses have their top bit set. */
const ARENA_BYTES = 3.5 * 2 ** 30;
const ROOM_FOR_CODE = 64 << 20;

/** What new memory holds, by the side that is guarded: NaN in every float type, or a large number. */
const FILLERS = { after: 0xff, before: 0x7a };
export const SIDES = Object.keys(FILLERS);

function protect(address, bytes, protection) {
  if (mprotect(address, bytes, protection) !== 0) throw new Error(`mprotect failed (errno ${koffi.errno()})`);
}

export class Guard {
  side = SIDES[0];
  #pools = {};
  #live = new Set();
  #dropped = new FinalizationRegistry((range) => this.#release(range));
  #backend;
  #arena;
  #base;
  #free;

  constructor(backend) {
    const { machine } = selectEngine(backend).engine;
    // WebAssembly's memory would lose its protections if it grew.
    const room = machine.allocate(ROOM_FOR_CODE);
    this.#arena = machine.allocate(ARENA_BYTES);
    room.free();
    this.#backend = backend;
    this.#base = Number(koffi.address(this.#arena.bytes.subarray(0, 1)));
    const first = roundUp(this.#base, PAGE);
    protect(first, ARENA_BYTES - PAGE, NONE);
    this.#free = first - this.#base + ARENA_BYTES - PAGE;

    // A lane keeps room to grow, which would hide an overrun.
    let asked;
    const { block } = Lane.prototype;
    Lane.prototype.block = function (region, bytes) {
      asked = bytes;
      const result = block.call(this, region, bytes);
      asked = undefined;
      return result;
    };
    machine.allocate = (size, cleared) => {
      const guarded = this.#place(asked ?? size, ALIGNMENT);
      if (cleared) guarded.bytes.fill(0);
      return guarded;
    };
  }

  /** Layers made from now on have this side guarded, on the instruction set that SWIGLU_ISA allows. */
  async use(side, threads) {
    const { engine } = selectEngine(this.#backend);
    this.side = side;
    // The pool that the engine came with has its scratch in the open.
    this.#pools[side] ??= new Pool(engine.machine);
    engine.pool = this.#pools[side];
    await engine.pool.ready(threads - 1);
    return engine;
  }

  /** Makes the next call get scratch of just the size that it asks for. No call may be running. */
  tighten() {
    for (const lane of this.#pools[this.side].lanes) Object.assign(lane, new Lane(lane.machine, lane.schedule));
  }

  /** An array for a result, which lasts until it is collected. */
  output(length) {
    return this.#floats(this.#place(4 * length, 4));
  }

  /** A copy that cannot be written to. */
  input(values) {
    const block = this.#place(values.byteLength, 4);
    const floats = this.#floats(block);
    floats.set(values);
    protect(this.#base + block.range.first, block.range.end - block.range.first, READ);
    return floats;
  }

  /** Throws if anything was written beside a block, on the side that has no guard. */
  checkAll() {
    for (const range of this.#live) this.#check(range);
  }

  #floats(block) {
    const { buffer, byteOffset, length } = block.bytes;
    return Object.defineProperty(new Float32Array(buffer, byteOffset, length / 4), 'block', { value: block });
  }

  #place(size, alignment) {
    const end = this.#free - PAGE;
    const first = end - roundUp(Math.max(size, 1), PAGE);
    if (first < 2 * PAGE) throw new Error('the arena is used up');
    this.#free = first;
    const start = this.side === 'after' ? end - roundUp(size, alignment) : first;
    const range = { first, start, size, end, filler: FILLERS[this.side] };
    protect(this.#base + first, end - first, READ_WRITE);
    const { address, bytes } = this.#arena;
    bytes.fill(range.filler, first, end);
    const free = () => this.#release(range);
    const block = { address: address + start, bytes: bytes.subarray(start, start + size), free, range };
    this.#live.add(range);
    this.#dropped.register(block, range);
    return block;
  }

  #check({ first, start, size, end, filler }) {
    const { bytes } = this.#arena;
    for (const margin of [bytes.subarray(first, start), bytes.subarray(start + size, end)]) {
      if (!Buffer.alloc(margin.length, filler).equals(margin)) throw new Error(`a write beside ${size} bytes`);
    }
  }

  #release(range) {
    if (!this.#live.delete(range)) return;
    this.#check(range);
    madvise(this.#base + range.first, range.end - range.first, MADV_DONTNEED);
    protect(this.#base + range.first, range.end - range.first, NONE);
  }
}
