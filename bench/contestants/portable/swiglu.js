/** Our forward pass on one batch. `method` is 'forwardSync' or 'forward'. */
export function prepareForward(layer, x, method) {
  const out = new Float32Array(x.length);
  const call = method === 'forward' ? () => layer.forward(x, { out }) : () => layer.forwardSync(x, { out });
  return { call, result: () => out };
}
