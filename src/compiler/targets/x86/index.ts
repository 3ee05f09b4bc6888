/** The x86-64 instruction sets, and which of them a processor has. */

import { range } from '../../builder.js';
import type { Capabilities, Code, Target } from '../../ir.js';
import { Assembler, sized } from './assembler.js';
import { lowerToX86 } from './lower.js';

/** Where CPUID reports each feature: leaf, subleaf, register (eax, ebx, ecx, edx) and bit. */
const FEATURES = {
  fma: [1, 0, 2, 12],
  osxsave: [1, 0, 2, 27],
  f16c: [1, 0, 2, 29],
  avx2: [7, 0, 1, 5],
  avx512f: [7, 0, 1, 16],
  avx512dq: [7, 0, 1, 17],
  avx512bw: [7, 0, 1, 30],
  avx512vl: [7, 0, 1, 31],
  avx512vnni: [7, 0, 2, 11],
  avxvnni: [7, 1, 0, 4],
  avx512bf16: [7, 1, 0, 5],
} as const;
type Feature = keyof typeof FEATURES;

interface X86Target extends Target {
  readonly features: readonly Feature[];
}

function x86(name: string, lanes: 8 | 16, extras: readonly Feature[]): X86Target {
  const capabilities: Capabilities = {
    lanes,
    vectorRegisters: 2 * lanes,
    pointerBytes: 8,
    integerDot: extras.some((feature) => feature.endsWith('vnni')) ? 'bytes' : 'bytePairs',
    dotBf16: extras.includes('avx512bf16'),
    loadHalves: true,
    prefetch: true,
    reschedules: false,
  };
  const wide: Feature[] = lanes === 16 ? ['avx512f', 'avx512dq', 'avx512bw', 'avx512vl'] : [];
  const features: Feature[] = ['avx2', 'fma', 'f16c', ...wide, ...extras];
  return { ...capabilities, name, features, compile: (instructions) => lowerToX86(instructions, capabilities) };
}

/** Fastest first. */
export const x86Targets: readonly X86Target[] = [
  x86('avx512-bf16', 16, ['avx512vnni', 'avx512bf16']),
  x86('avx512-vnni', 16, ['avx512vnni']),
  x86('avx512', 16, []),
  x86('avx2-vnni', 8, ['avxvnni']),
  x86('avx2', 8, []),
];

/** A function (results, eax, ecx) that runs one instruction and stores eax, ebx, ecx and edx. */
function probe(mnemonic: 'cpuid' | 'xgetbv'): Code {
  const [rax, rcx, rdx, rbx, , , rsi, rdi] = range(8).map((number) => ({ number, bytes: 8 }));
  const assembler = new Assembler(false);
  assembler.emit('push', [rbx]);
  assembler.emit('mov', [rax, rsi]);
  assembler.emit('mov', [rcx, rdx]);
  assembler.emit(mnemonic);
  for (const [i, register] of [rax, rbx, rcx, rdx].entries()) {
    assembler.emit('mov', [{ base: rdi.number, offset: 4 * i }, sized(register, 4)]);
  }
  assembler.emit('pop', [rbx]);
  assembler.emit('ret');
  return assembler.finish(0);
}

/** `load` makes a probe callable, and returns the four words that it stores. */
export function supportedX86Targets(load: (code: Code) => (eax: number, ecx: number) => Uint32Array): Target[] {
  const cpuid = load(probe('cpuid'));
  // CPUID traps in a virtual machine, so each leaf is asked once.
  const leaves = new Map<number, Uint32Array>();
  const [lastLeaf] = cpuid(0, 0);
  const has = (feature: Feature): boolean => {
    const [leaf, subleaf, register, bit] = FEATURES[feature];
    const words = leaves.get(2 * leaf + subleaf) ?? cpuid(leaf, subleaf);
    leaves.set(2 * leaf + subleaf, words);
    return leaf <= lastLeaf && ((words[register] >>> bit) & 1) === 1;
  };
  // The system must also save the wide registers when it switches threads.
  const savedState = has('osxsave') ? load(probe('xgetbv'))(0, 0)[0] : 0;
  return x86Targets.filter(({ lanes, features }) => {
    const state = lanes === 16 ? 0b11100110 : 0b110;
    return (savedState & state) === state && features.every(has);
  });
}
