import { at, type Builder } from '../../compiler/builder.js';
import type { Int } from '../../compiler/ir.js';

/** Of the processor's caches. */
export const LINE_BYTES = 64;

/** Each argument has a slot this wide, whatever the size of a pointer. */
const SLOT_BYTES = 8;

/** What a running kernel can ask for. Each call reads afresh, so that nothing holds a register for long. */
export interface Frame<Name extends string> {
  /** The range of the work that is this task's. */
  begin(): Int;
  end(): Int;
  /** The running thread's own memory. */
  scratch(): Int;
  argument(name: Name): Int;
}

export interface Kernel<Name extends string = string> {
  /** Kernels with the same key are the same code. Keys hold no sizes, so that their number is bounded. */
  readonly key: string;
  readonly names: readonly Name[];
  build(k: Builder, frame: Frame<Name>): void;
}

export function frameOf(k: Builder, { names }: Kernel): Frame<string> {
  return {
    begin: () => k.parameter(1),
    end: () => k.parameter(2),
    scratch: () => k.parameter(3),
    argument: (name) => k.read(at(k.parameter(0), SLOT_BYTES * names.indexOf(name))),
  };
}

/** Runs `body` from the task's begin to its end, which is never empty. */
export function eachInTask(k: Builder, frame: Frame<never>, step: number, body: (index: Int) => void): void {
  const index = frame.begin();
  k.repeatWhileBelow(index, () => {
    body(index);
    k.advance(index, step);
    return frame.end();
  });
}

/** A task has at most this many tokens, and this many token × output sums for each of two matrices. */
export const MAX_TASK_TOKENS = 280;
export const MAX_TASK_SUMS = MAX_TASK_TOKENS * 192;

/** Offsets into a thread's scratch. */
export const SCRATCH = {
  unpacked: 0,
  sums: [1 << 17, (1 << 17) + 4 * MAX_TASK_SUMS],
  bytes: (1 << 17) + 8 * MAX_TASK_SUMS,
} as const;
