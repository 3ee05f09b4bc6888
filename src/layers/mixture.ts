import type { MixtureBackend } from '../backend.js';
import { letEventsRun } from '../cpu/host.js';
import { Router, type Routes, type Routing } from '../math/routing.js';
import { checkFloats } from './check.js';
import { Layer, type Shape } from './layer.js';
import type { MoE } from './types.js';

/** Logits are held for this many tokens at a time. */
const ROUTED_TOKENS = 512;

export class MixtureLayer extends Layer<MixtureBackend> implements MoE {
  readonly kind = 'moe';
  readonly expertCount: number;
  readonly topK: number;
  readonly #router: Router;

  constructor(shape: Shape, backend: MixtureBackend, routing: Routing) {
    super(shape, backend);
    this.expertCount = backend.logits.outputWidth;
    this.topK = routing.topK;
    this.#router = new Router(this.expertCount, routing);
  }

  async route(x: Float32Array): Promise<Routes> {
    const tokens = this.countTokens(x);
    const { dModel, topK, expertCount } = this;
    const routes = { experts: new Int32Array(tokens * topK), weights: new Float32Array(tokens * topK) };
    await this.enqueue(async () => {
      for (let first = 0; first < tokens; first += ROUTED_TOKENS) {
        const count = Math.min(ROUTED_TOKENS, tokens - first);
        const logits = this.newArray(count * expertCount);
        checkFloats('x', x, tokens * dModel);
        await this.run(this.backend().logits, count, x.subarray(first * dModel, (first + count) * dModel), logits);
        for (let token = 0; token < count; token++) {
          this.#router.choose(logits, token);
          routes.experts.set(this.#router.experts, (first + token) * topK);
          routes.weights.set(this.#router.weights, (first + token) * topK);
        }
        await letEventsRun();
      }
    });
    return routes;
  }
}
