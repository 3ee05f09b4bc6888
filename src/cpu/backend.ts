/** The CPU back ends as layers see them. Arguments arrive checked. */

import type { DenseBackend, LayerBackend, MixtureBackend, TokenFunction } from '../backend.js';
import { mapProjections, type StoredDense, type StoredMixture } from '../formats/stored.js';
import type { TypeName } from '../formats/types.js';
import { unwrittenFloats } from './arrays.js';
import { FeedForward } from './block.js';
import { densePass, hiddenPass } from './dense.js';
import { usableCores } from './host.js';
import type { Compute } from './kernels/activations.js';
import { type Linear, LinearSet, type Precision, widenedLinear } from './linear.js';
import { logitsPass, mixturePass, packMixture } from './mixture.js';
import { type Pass, tokenFunction } from './pass.js';
import { MAX_THREADS } from './pool/presence.js';
import { type CpuBackend, selectEngine } from './select.js';
import { Trainer } from './tape.js';

export interface BackendOptions extends Precision {
  readonly backend?: CpuBackend;
  readonly threads?: number;
}

const coarsest = (linears: readonly Linear[]): Compute =>
  (['int8', 'bf16'] as const).find((kind) => linears.some(({ format }) => format.compute === kind)) ?? 'f32';

/** One thread less than the board holds, since async calls leave the caller's seat empty. */
export const threadCount = (asked = usableCores()): number => Math.min(asked, MAX_THREADS - 1);

export class CpuLayer {
  readonly set: LinearSet;
  readonly threads: number;
  private readonly fallbackReason?: string;

  constructor(options: BackendOptions) {
    const { engine, fallbackReason } = selectEngine(options.backend);
    this.set = new LinearSet(engine);
    this.threads = threadCount(options.threads);
    this.fallbackReason = fallbackReason;
  }

  /** Frees what was packed if the rest fails. */
  async pack<T>(packing: () => Promise<T>): Promise<T> {
    const workers = this.set.engine.pool.startEarly(this.threads - 1);
    try {
      const packed = await packing();
      await workers;
      return packed;
    } catch (error) {
      this.set.free();
      throw error;
    }
  }

  tokenFunction(pass: Pass): TokenFunction {
    return tokenFunction(this.set.engine, pass);
  }

  /** How the layer runs, given its main products. It can still be asked once the weights are freed. */
  info(linears: readonly Linear[]): LayerBackend['info'] {
    const { machine, target, pool } = this.set.engine;
    const [{ bytes }, compute] = [this.set, coarsest(linears)];
    return () => {
      const fallbackReason = [this.fallbackReason, pool.failure].filter(Boolean).join('; ');
      const threads = Math.min(this.threads, pool.capacity);
      return {
        backend: machine.linkage.backend,
        isa: target.name,
        threads,
        compute,
        bytes,
        ...(fallbackReason && { fallbackReason }),
      };
    };
  }

  backend(forward: Pass, linears: readonly Linear[]): LayerBackend {
    return {
      forward: this.tokenFunction(forward),
      newArray: (count) => unwrittenFloats(this.set.engine.machine, count),
      free: () => this.set.free(),
      info: this.info(linears),
    };
  }
}

export async function denseOnCpu(
  stored: StoredDense,
  options: BackendOptions,
): Promise<DenseBackend & { trainer: Trainer }> {
  const layer = new CpuLayer(options);
  const { set, threads } = layer;
  set.checkRoom([stored], options);
  const block = await layer.pack(() => FeedForward.pack(set, stored, stored.activation, options));
  return {
    ...layer.backend(densePass(set.engine, threads, block, stored), block.linears),
    hidden: layer.tokenFunction(hiddenPass(set.engine, threads, block)),
    trainer: new Trainer(set.engine, threads, block, { residual: stored.residual, normalize: stored.normalize }),
    types: block.linears.map(({ layout }) => layout.name as TypeName),
    read: reader(set, block),
  };
}

/** Apart from its caller, whose other closures would keep the stored weights alive with it. */
const reader =
  ({ engine }: LinearSet, block: FeedForward): DenseBackend['read'] =>
  async (check) => {
    check();
    return mapProjections(block, (linear) => widenedLinear(engine, linear, check));
  };

export async function mixtureOnCpu(stored: StoredMixture, options: BackendOptions): Promise<MixtureBackend> {
  const layer = new CpuLayer(options);
  const { set, threads } = layer;
  set.checkRoom(stored.experts, options);
  const mixture = await layer.pack(() => packMixture(set, stored, options));
  const linears = [...mixture.experts, mixture.shared].flatMap((block) => block?.linears ?? []);
  return {
    ...layer.backend(mixturePass(set.engine, threads, mixture), linears),
    logits: layer.tokenFunction(logitsPass(set.engine, threads, mixture.router)),
  };
}
