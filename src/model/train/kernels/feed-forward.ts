/** The block that is compared. Its gates and their slopes are the layers' own. */

import type { Builder } from '../../../compiler/builder.js';
import type { Vector } from '../../../compiler/ir.js';
import { type GateParameters, hiddenGradients, hiddenValue, type Variant, variants } from '../../../math/gates.js';
import type { Layout } from '../layout.js';
import { gradientOf, rowsOf, split, transposed } from '../matrix.js';
import type { Algebra } from './algebra.js';
import { normalize, normalizedBackward } from './parts.js';

function defaultsOf(k: Builder, variant: Variant): GateParameters<Vector> {
  const { beta = 0, limit = 0 } = variants[variant].defaults;
  return { beta: k.vector(beta), limit: k.vector(limit) };
}

export function feedForward(a: Algebra, layout: Layout): void {
  const { k } = a;
  const { variant, projections, layer, kept, work } = layout;
  a.multiply(kept.gateUp, layer.gateUp, normalize(a, layout, layer.feedForwardNorm, kept.feedForwardInput));
  const parameters = defaultsOf(k, variant);
  a.map([work.hidden], split(kept.gateUp, projections), (z, up) => [
    hiddenValue<Vector>(k, variant, parameters, z, up),
  ]);
  a.multiply(work.stream, transposed(layer.transposedDown), work.hidden, work.stream);
}

export function feedForwardBackward(a: Algebra, layout: Layout): void {
  const { k } = a;
  const { variant, projections, layer, kept, work } = layout;
  const dGateUp = rowsOf(work.wide, 0, kept.gateUp.rows);
  a.multiply(work.hidden, layer.transposedDown, work.stream);
  const parameters = defaultsOf(k, variant);
  // The hidden values are made again, in the place of their gradient.
  a.map(
    [work.hidden, ...split(dGateUp, projections)],
    [work.hidden, ...split(kept.gateUp, projections)],
    (dHidden, z, up) => {
      const { hidden, gradients } = hiddenGradients<Vector>(k, variant, parameters, dHidden, z, up);
      return [hidden, ...gradients];
    },
  );
  a.multiply(gradientOf(layer.transposedDown), work.hidden, transposed(work.stream), gradientOf(layer.transposedDown));
  normalizedBackward(a, layout, [layer.feedForwardNorm, layer.gateUp], kept.feedForwardInput, dGateUp);
}
