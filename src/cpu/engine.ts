/** An instruction set on a machine: it compiles each kernel when first needed, and keeps it. */

import { Builder } from '../compiler/builder.js';
import type { Target } from '../compiler/ir.js';
import { frameOf, type Kernel } from './kernels/kernel.js';
import type { Machine } from './machines/machine.js';
import type { Pool } from './pool/pool.js';
import { type Argument, type Call, ProgramWriter } from './pool/program.js';

export class Engine {
  private readonly addresses = new Map<string, number>();

  constructor(
    readonly machine: Machine,
    readonly pool: Pool,
    readonly target: Target,
  ) {}

  private addressOf(kernel: Kernel): number {
    let address = this.addresses.get(kernel.key);
    if (address === undefined) {
      const k = new Builder(this.target);
      kernel.build(k, frameOf(k, kernel));
      const code = this.target.compile(k.instructions);
      if (globalThis.process?.env?.SWIGLU_DUMP)
        console.error(`; ${kernel.key} (${this.target.name})\n${code.listing()}\n`);
      address = this.machine.install(code);
      this.addresses.set(kernel.key, address);
    }
    return address;
  }

  call<Name extends string>(writer: ProgramWriter, kernel: Kernel<Name>, args: Record<Name, Argument>): Call {
    return writer.call(
      this.addressOf(kernel),
      kernel.names.map((name) => args[name]),
    );
  }

  /** Runs one kernel over the range from 0 to `size`, on this thread. */
  runOnce<Name extends string>(kernel: Kernel<Name>, args: Record<Name, Argument>, size: number): void {
    const writer = new ProgramWriter(1);
    writer.stage([{ calls: [this.call(writer, kernel, args)], units: 1, unitSize: size, unitNanoseconds: 1 }]);
    this.pool.runSync(writer.finish());
  }
}
