/** The x86-64 instruction sets, and which of them a processor has. */

import type { Capabilities, Code, Target } from '../../ir.js';
import { Assembler, int } from './assembler.js';
import { type Convention, RAX, RBX, RCX, RDX, SYSTEM_V, WINDOWS } from './conventions.js';
import { lowerToX86 } from './lower.js';

/** Where CPUID reports each feature: leaf, subleaf, register (eax, ebx, ecx, edx) and bit. */
const FEATURES = {
  fma: [1, 0, 2, 12],
  osxsave: [1, 0, 2, 27],
  avx: [1, 0, 2, 28],
  f16c: [1, 0, 2, 29],
  avx2: [7, 0, 1, 5],
  avx512f: [7, 0, 1, 16],
  avx512dq: [7, 0, 1, 17],
  avx512bw: [7, 0, 1, 30],
  avx512vl: [7, 0, 1, 31],
  avx512vnni: [7, 0, 2, 11],
  amxbf16: [7, 0, 3, 22],
  avxvnni: [7, 1, 0, 4],
  avx512bf16: [7, 1, 0, 5],
} as const;
type Feature = keyof typeof FEATURES;

interface X86Target extends Target {
  readonly features: readonly Feature[];
  readonly convention: Convention;
}

function x86(convention: Convention, name: string, lanes: 8 | 16, extras: readonly Feature[]): X86Target {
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
  const features: Feature[] = ['avx', 'avx2', 'fma', 'f16c', ...wide, ...extras];
  const compile: Target['compile'] = (instructions) => lowerToX86(instructions, capabilities, convention);
  return { ...capabilities, name, features, convention, compile };
}

/** Fastest first. */
const targetsFor = (convention: Convention): readonly X86Target[] => [
  x86(convention, 'avx512-bf16', 16, ['avx512vnni', 'avx512bf16']),
  x86(convention, 'avx512-vnni', 16, ['avx512vnni']),
  x86(convention, 'avx512', 16, []),
  x86(convention, 'avx2-vnni', 8, ['avxvnni']),
  x86(convention, 'avx2', 8, []),
];

export const x86Targets = targetsFor(SYSTEM_V);
export const windowsX86Targets = targetsFor(WINDOWS);

/** A function (results, eax, ecx) that runs one instruction and stores eax, ebx, ecx and edx. */
function probe(mnemonic: 'cpuid' | 'xgetbv', { parameters }: Convention): Code {
  // Both conventions let r10 be overwritten, and neither instruction does.
  const results = 10;
  const assembler = new Assembler(false);
  assembler.emit('endbr64');
  assembler.emit('push', [int(RBX)]);
  for (const [i, to] of [results, RAX, RCX].entries()) assembler.emit('mov', [int(to), int(parameters[i])]);
  assembler.emit(mnemonic);
  for (const [i, from] of [RAX, RBX, RCX, RDX].entries()) {
    assembler.emit('mov', [{ base: results, offset: 4 * i }, int(from, 4)]);
  }
  assembler.emit('pop', [int(RBX)]);
  assembler.emit('ret');
  return assembler.finish(0);
}

/** The bits of XCR0 that say the system saves these registers when it switches threads. */
const AVX_STATE = 0b110;
const AVX512_STATE = 0b11100110;

/**
 * `load` makes a probe callable, and returns the four words that it stores. With `avx512OnDemand`, the system starts
 * to save a thread's AVX-512 registers when it first uses them, and XCR0 does not show them until then.
 */
export function supportedX86Targets(
  targets: readonly X86Target[],
  load: (code: Code) => (eax: number, ecx: number) => Uint32Array,
  avx512OnDemand = false,
): Target[] {
  const [{ convention }] = targets;
  const cpuid = load(probe('cpuid', convention));
  // CPUID traps in a virtual machine, so each leaf is asked once.
  const leaves = new Map<number, Uint32Array>();
  const [lastLeaf] = cpuid(0, 0);
  const has = (feature: Feature): boolean => {
    const [leaf, subleaf, register, bit] = FEATURES[feature];
    const words = leaves.get(2 * leaf + subleaf) ?? cpuid(leaf, subleaf);
    leaves.set(2 * leaf + subleaf, words);
    return leaf <= lastLeaf && ((words[register] >>> bit) & 1) === 1;
  };
  const savedState = has('osxsave') ? load(probe('xgetbv', convention))(0, 0)[0] : 0;
  return targets.filter(({ lanes, features, dotBf16 }) => {
    // Intel's cores with AMX leave bfloat16 to it: their vector dot product has half the rate of float32.
    if (dotBf16 && has('amxbf16')) return false;
    const state = lanes === 16 && !avx512OnDemand ? AVX512_STATE : AVX_STATE;
    return (savedState & state) === state && features.every(has);
  });
}
