import type { DenseBackend } from '../cpu/backend.js';
import { Layer } from './layer.js';
import type { FFN, Weights } from './types.js';

export class DenseLayer extends Layer<DenseBackend> implements FFN {
  readonly kind = 'dense';

  async hidden(x: Float32Array): Promise<Float32Array> {
    const tokens = this.countTokens(x);
    const { hidden } = this.backend();
    const out = new Float32Array(tokens * hidden.outputWidth);
    await this.enqueue(() => this.run(hidden, tokens, x, out));
    return out;
  }

  async weights(): Promise<Weights> {
    return this.enqueue(async () => {
      const weights: Partial<Weights> = {};
      for (const part of ['gate', 'up', 'down'] as const) {
        const linear = await this.backend().read(part, () => this.backend());
        const dims = part === 'down' ? [this.dModel, this.dHidden] : [this.dHidden, this.dModel];
        if (linear) weights[part] = { data: linear.weight, dims };
        if (linear?.bias) weights[`${part}Bias`] = linear.bias;
      }
      return weights as Weights;
    });
  }
}
