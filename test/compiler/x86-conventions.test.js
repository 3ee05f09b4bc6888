// Calls generated code as each convention's callers do, with a mark in every register. Any x64 system can check both.

import { describe, expect, test } from 'vitest';
import { at, Builder, range } from '../../dist/compiler/builder.js';
import { Assembler } from '../../dist/compiler/targets/x86/assembler.js';
import { supportedX86Targets, windowsX86Targets, x86Targets } from '../../dist/compiler/targets/x86/index.js';
import { selectEngine } from '../../dist/cpu/select.js';
import { instructionSets } from '../support/targets.js';

const NAMES = ['rax', 'rcx', 'rdx', 'rbx', 'rsp', 'rbp', 'rsi', 'rdi', ...range(8).map((i) => `r${8 + i}`)];
const int = (name, bytes = 8) => ({ number: NAMES.indexOf(name), bytes });
const xmm = (number) => ({ number, bytes: 16 });
const from = (name, offset) => ({ base: NAMES.indexOf(name), offset });

// From the System V AMD64 supplement, and Microsoft's "x64 calling convention".
const conventions = {
  'System V': { targets: x86Targets, parameters: 'rdi rsi rdx rcx', ints: 'rbx rbp r12 r13 r14 r15', vectors: [] },
  Windows: {
    targets: windowsX86Targets,
    parameters: 'rcx rdx r8 r9',
    ints: 'rbx rbp rsi rdi r12 r13 r14 r15',
    vectors: range(16).slice(6),
  },
};
const host = conventions[process.platform === 'win32' ? 'Windows' : 'System V'];

/** A record of the processor's state, in bytes: integers, vectors, MXCSR, and last the address to call. */
const [VECTORS, MODE, CALLEE, STATE_BYTES] = [128, 384, 392, 400];
const MOVABLE = NAMES.filter((name) => name !== 'rsp' && name !== 'rax');
/** Round toward zero, and keep subnormals. */
const CALLER_MODE = 0x7f80;

/** A function of a record's address. It loads the record, makes the call, and stores the state that comes back. */
function exchanger() {
  const assembler = new Assembler(false);
  const emit = (mnemonic, ...args) => assembler.emit(mnemonic, args);
  const move = (base, start, loads) => {
    const both = (mnemonic, register, offset) =>
      emit(mnemonic, ...(loads ? [register, from(base, start + offset)] : [from(base, start + offset), register]));
    for (const name of MOVABLE) both('mov', int(name), 8 * NAMES.indexOf(name));
    for (const number of range(16)) both('vmovups', xmm(number), VECTORS + 16 * number);
    emit(loads ? 'vldmxcsr' : 'vstmxcsr', from(base, start + MODE));
  };
  // Above the callee's 32 bytes of shadow space: the record's address, and our own caller's state.
  const [RECORD, OWN, FRAME] = [32, 40, 40 + STATE_BYTES];
  emit('sub', int('rsp'), FRAME);
  move('rsp', OWN, false);
  emit('mov', int('rax'), int(host.parameters.slice(0, 3)));
  emit('mov', from('rsp', RECORD), int('rax'));
  move('rax', 0, true);
  emit('mov', int('rax'), from('rax', CALLEE));
  assembler.integer(0xd0ff, 2); // call rax
  emit('mov', int('rax'), from('rsp', RECORD));
  move('rax', 0, false);
  move('rsp', OWN, true);
  emit('add', int('rsp'), FRAME);
  emit('ret');
  return assembler.finish(0);
}

/** Calls `code`, and expects every register that the convention protects to be as it was. */
function callAndCheck(machine, convention, code, args) {
  const { address, bytes } = machine.allocate(STATE_BYTES);
  const view = new DataView(bytes.buffer, bytes.byteOffset);
  bytes.set(range(STATE_BYTES).map((i) => (i % 251) + 1));
  view.setUint32(MODE, CALLER_MODE, true);
  view.setBigUint64(CALLEE, BigInt(machine.install(code)), true);
  for (const [i, name] of convention.parameters.split(' ').entries()) {
    view.setBigUint64(8 * NAMES.indexOf(name), BigInt(args[i]), true);
  }
  const part = (start, length) => Buffer.from(bytes.subarray(start, start + length)).toString('hex');
  const protectedState = () => ({
    ...Object.fromEntries(convention.ints.split(' ').map((name) => [name, part(8 * NAMES.indexOf(name), 8)])),
    ...Object.fromEntries(convention.vectors.map((number) => [`xmm${number}`, part(VECTORS + 16 * number, 16)])),
    mxcsr: part(MODE, 4),
  });
  const before = protectedState();
  machine.link(machine.install(exchanger()))(address, 0, 0, 0);
  expect(protectedState()).toEqual(before);
}

/** Holds this many integers and vectors at once, and stores the sum of each kind. Constants fill spare vectors. */
function crowdedKernel(target, ints, vectors) {
  const k = new Builder(target);
  const out = k.parameter(0);
  const numbers = range(ints - 1).map((i) => k.parameter(1 + (i % 3)));
  const values = range(vectors).map(() => k.load(at(out, 64)));
  const sum = values.reduce((a, b) => k.add(a, b));
  k.store(
    at(out, 64),
    range(8).reduce((a, i) => k.add(a, 2 ** i), sum),
  );
  k.write(
    at(out),
    numbers.reduce((a, b) => k.plus(a, b)),
    4,
  );
  return target.compile(k.instructions);
}

const available = instructionSets.filter(({ backend }) => backend === 'native').map(({ isa }) => isa);

describe.runIf(process.arch === 'x64' && available.length > 0).each(Object.keys(conventions))('%s', (name) => {
  const convention = conventions[name];

  test.each(available)('kernels take their arguments and keep the saved registers, on %s', (isa) => {
    const { machine } = selectEngine('native').engine;
    const target = convention.targets.find((each) => each.name === isa);
    const out = machine.allocate(128);
    const floats = new Float32Array(out.bytes.buffer, out.bytes.byteOffset + 64, target.lanes);
    const parameters = [1, 100, 10_000];
    for (let vectors = 1; vectors <= target.vectorRegisters; vectors++) {
      const ints = 2 + (vectors % 14);
      floats.fill(1000);
      callAndCheck(machine, convention, crowdedKernel(target, ints, vectors), [out.address, ...parameters]);
      expect([...floats]).toEqual(Array(target.lanes).fill(1000 * vectors + 255));
      const expected = range(ints - 1).reduce((sum, i) => sum + parameters[i % 3], 0);
      expect(new Uint32Array(out.bytes.buffer, out.bytes.byteOffset, 1)[0]).toBe(expected);
    }
  });

  test('the probes of the processor do so too', () => {
    const { machine } = selectEngine('native').engine;
    const results = machine.allocate(16);
    const load = (code) => (eax, ecx) => {
      callAndCheck(machine, convention, code, [results.address, eax, ecx, 0]);
      return new Uint32Array(results.bytes.slice().buffer);
    };
    const found = supportedX86Targets(convention.targets, load, machine.system.avx512OnDemand?.());
    expect(found.map((target) => target.name)).toEqual(available);
  });
});

describe('the choice of an instruction set', () => {
  // From Intel's manual: a leaf of CPUID, a register and a bit.
  const [AVX, AMX_BF16] = [
    [1, 2, 28],
    [7, 3, 22],
  ];

  /** On a processor that has every feature but one. */
  function bestWithout([leaf, register, bit], xcr0 = 0xe7, onDemand = false) {
    const cpuid = (eax) => new Uint32Array(4).map((_, i) => (eax === leaf && i === register ? ~(1 << bit) : -1));
    const load = (code) => (code.listing().includes('xgetbv') ? () => Uint32Array.of(xcr0) : cpuid);
    return supportedX86Targets(x86Targets, load, onDemand)[0]?.name;
  }

  test('AVX-512 needs the system to save its registers, now or on demand', () => {
    expect(bestWithout(AMX_BF16, 0xe7, false)).toBe('avx512-bf16');
    expect(bestWithout(AMX_BF16, 0x07, false)).toBe('avx2-vnni');
    expect(bestWithout(AMX_BF16, 0x07, true)).toBe('avx512-bf16');
    expect(bestWithout(AMX_BF16, 0x03, true)).toBeUndefined();
  });

  test('a hypervisor that hides AVX hides them all', () => expect(bestWithout(AVX)).toBeUndefined());

  test('beside AMX, the slow bfloat16 dot product is left unused', () => expect(bestWithout([])).toBe('avx512-vnni'));
});
