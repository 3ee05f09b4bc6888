/** WebAssembly modules over one shared memory, which holds all layers and the modules' own bytes. */

import { untouchedBuffer } from '../host.js';
import { Heap } from './heap.js';
import { ALIGNMENT, type Block, type Caller, type KernelFunction, type Machine, roundUp } from './machine.js';

const PAGE_BYTES = 65536;
/** One short of 4 GiB, so that an address just past a block still fits in 32 bits. */
const MAX_PAGES = 65535;
const LEAST_PAGES = 1024;
const LENGTH_BYTES = 4;
/** Browsers refuse an array buffer of 2 GiB. */
const MOST_BALLAST_BYTES = 2 ** 30;

/** A module is kept as its length and its bytes, so that any thread can compile it from its address alone. */
export const wasmCaller = (memory: WebAssembly.Memory): Caller => ({
  link(address) {
    const [length] = new Uint32Array(memory.buffer, address, 1);
    const module = new WebAssembly.Module(new Uint8Array(memory.buffer, address + LENGTH_BYTES, length).slice());
    return new WebAssembly.Instance(module, { env: { memory } }).exports.run as KernelFunction;
  },
});

/**
 * Any page may have a shared memory, isolated or not, and unlike another it keeps its views when it grows. Its addresses
 * are all set aside at once, which a phone may refuse.
 */
function largestMemory(maximum = MAX_PAGES): WebAssembly.Memory {
  try {
    return new WebAssembly.Memory({ initial: 1, maximum, shared: true });
  } catch (cause) {
    if (maximum >= LEAST_PAGES) return largestMemory(maximum >> 1);
    throw new RangeError('the system grants WebAssembly no memory; it sets aside up to 10 GB of addresses', { cause });
  }
}

export function createWasmMachine(): Machine {
  const memory = largestMemory();
  const heap = new Heap(PAGE_BYTES, (end) => {
    const pages = Math.ceil(end / PAGE_BYTES);
    try {
      memory.grow(pages - memory.buffer.byteLength / PAGE_BYTES);
    } catch (cause) {
      const limit = pages > MAX_PAGES ? 'WebAssembly holds 4 GiB' : 'this device grants WebAssembly too little memory';
      throw new RangeError(`${limit} for all layers together, and this needs ${end} bytes: dispose of some`, { cause });
    }
    return pages * PAGE_BYTES;
  });
  const dropped = new FinalizationRegistry<() => void>((give) => give());
  const giver = (address: number, size: number) => (): void => heap.give(address, size);

  return {
    ...wasmCaller(memory),
    linkage: { backend: 'wasm', memory },

    checkRoom(bytes) {
      if (bytes <= MAX_PAGES * PAGE_BYTES) return;
      throw new RangeError(`WebAssembly holds 4 GiB, and these weights alone need ${bytes} bytes`);
    },

    allocate(size, cleared) {
      // The collector cannot see into the heap. This buffer, whose pages are never touched, shows it the size.
      const ballast = untouchedBuffer(Math.min(size, MOST_BALLAST_BYTES));
      const held = roundUp(size + 1, ALIGNMENT);
      const { untouched } = heap;
      const address = heap.take(held);
      const give = giver(address, held);
      const block: Block & { ballast: ArrayBuffer } = {
        address,
        bytes: new Uint8Array(memory.buffer, address, size),
        ballast,
        free() {
          if (dropped.unregister(block)) give();
        },
      };
      if (cleared && address < untouched) block.bytes.fill(0, 0, untouched - address);
      dropped.register(block, give, block);
      return block;
    },

    install({ bytes }) {
      const address = heap.take(roundUp(LENGTH_BYTES + bytes.length, ALIGNMENT));
      new Uint32Array(memory.buffer, address, 1)[0] = bytes.length;
      new Uint8Array(memory.buffer).set(bytes, address + LENGTH_BYTES);
      return address;
    },
  };
}
