/** Where a backward pass puts the weights' gradients: in arrays for the caller, or with an optimiser. */

import { mapProjections, type Projections } from '../formats/stored.js';
import { type Loan, lend } from './arrays.js';
import type { Block, Machine } from './machines/machine.js';
import type { GradientPlaces } from './tape.js';

/** A pass opens its sink, commits if it ends well, and closes it either way. */
export interface GradientSink {
  open(tokens: number): GradientPlaces;
  commit(): void;
  close(): void;
}

/** Row-major arrays. With `staged`, kernels never see them, as their owner might transfer them during the pass. */
export class RowSink implements GradientSink {
  private readonly loans: Loan[] = [];

  constructor(
    private readonly machine: Machine,
    private readonly arrays: Projections<{ weight: Float32Array; bias?: Float32Array }>,
    private readonly staged: boolean,
  ) {}

  open(tokens: number): GradientPlaces {
    const address = (values: Float32Array): number => {
      const loan = lend(this.machine, values, this.staged);
      this.loans.push(loan);
      // With no tokens no kernel runs, and the sums are zeros.
      if (tokens === 0) loan.values.fill(0);
      return loan.address;
    };
    const parts = mapProjections(this.arrays, ({ weight, bias }) => ({
      weight: address(weight),
      bias: bias && address(bias),
    }));
    return { parts, packed: false, accumulate: false };
  }

  commit(): void {
    for (const loan of this.loans) loan.copyBack();
  }

  close(): void {
    for (const loan of this.loans.splice(0)) loan.release();
  }
}

/** Float32 values in the places of a map's weights and bias. */
export interface Companion {
  readonly block: Block;
  readonly bias?: Block;
}

export class Accumulator implements GradientSink {
  /** 'torn' once a pass has failed part of the way through. An empty one is replaced, and so needs no clearing. */
  state: 'empty' | 'gathered' | 'torn' = 'empty';
  private after = this.state;

  constructor(readonly parts: Projections<Companion>) {}

  open(tokens: number): GradientPlaces {
    const before = this.state;
    this.after = before === 'empty' && tokens > 0 ? 'gathered' : before;
    this.state = 'torn';
    const parts = mapProjections(this.parts, ({ block, bias }) => ({ weight: block.address, bias: bias?.address }));
    return { parts, packed: true, accumulate: before !== 'empty' };
  }

  commit(): void {
    this.state = this.after;
  }

  close(): void {}
}
