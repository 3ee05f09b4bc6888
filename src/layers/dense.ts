import type { DenseBackend } from '../backend.js';
import type { Trainer } from '../cpu/tape.js';
import type { DenseSettings } from '../formats/stored.js';
import { readWeights } from './arrays.js';
import { checkOut, describe } from './check.js';
import { Layer, type Shape } from './layer.js';
import { CallQueue } from './queue.js';
import type { FFN, Gradients, OwnFloats, Vjp, VjpOptions, Weights } from './types.js';
import { checkVjpOptions, Recording, Training } from './vjp.js';

/** What saving and training need of a layer, and users do not see. */
export interface DenseInternals {
  readonly settings: DenseSettings;
  /** Throws once the layer is disposed. */
  backend(): DenseBackend;
  /** Runs `work` after all earlier async calls on the layer, and before all later ones. */
  enqueue<T>(work: () => Promise<T>): Promise<T>;
  /** Throws, in the name of `user`, on a back end with no gradients. */
  training(user: string): Training;
}

const internals = new WeakMap<object, DenseInternals>();

export function internalsOf(layer: unknown, name = 'layer'): DenseInternals {
  const found = internals.get(layer as object);
  if (found) return found;
  const got = layer instanceof Layer ? 'a mixture of experts' : describe(layer);
  throw new TypeError(`${name} must be a dense layer from createFFN or loadFFN, got ${got}`);
}

type Backend = DenseBackend & { readonly trainer?: Trainer };

export class DenseLayer extends Layer<Backend> implements FFN {
  readonly kind = 'dense';
  readonly residual: boolean;
  readonly normalize: boolean;
  readonly #training: Training;

  constructor(shape: Shape, backend: Backend, settings: DenseSettings) {
    const queue = new CallQueue();
    super(shape, backend, queue);
    this.residual = settings.residual ?? false;
    this.normalize = settings.normalize ?? false;
    this.#training = new Training(queue, () => this.backend().trainer as Trainer);
    internals.set(this, {
      settings,
      backend: () => this.backend(),
      enqueue: (work) => this.enqueue(work),
      training: (user) => this.#trainingFor(user),
    });
  }

  #trainingFor(user: string): Training {
    return this.backend().trainer ? this.#training : this.onlyOnCpu(user);
  }

  #record(call: string, x: Float32Array, given: VjpOptions): { recording: Recording; out?: Float32Array } {
    const options = checkVjpOptions(given);
    const tokens = this.countTokens(x);
    checkOut(options.out, 'x', x);
    return { recording: new Recording(this.#trainingFor(call), tokens, options), out: options.out };
  }

  async vjp(x: Float32Array, options: VjpOptions = {}): Promise<Vjp> {
    const { recording, out } = this.#record('vjp', x, options);
    return recording.forward(x, out);
  }

  vjpSync(x: Float32Array, options: VjpOptions = {}): Vjp<Gradients> {
    const { recording, out } = this.#record('vjpSync', x, options);
    return recording.forwardSync(x, out);
  }

  async hidden(x: Float32Array): Promise<OwnFloats> {
    const tokens = this.countTokens(x);
    const { hidden } = this.backend();
    const out = this.newArray(tokens * hidden.outputWidth);
    await this.enqueue(() => this.run(hidden, tokens, x, out));
    return out;
  }

  async weights(): Promise<Weights<OwnFloats>> {
    return this.enqueue(async () => {
      const stored = await this.backend().read(() => this.backend());
      return readWeights(stored, (count) => this.newArray(count));
    });
  }
}
