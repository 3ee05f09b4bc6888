/** What ONNX Runtime's Node and Web packages share. `model` is a path or bytes. Only Node's can `reuseOutput`. */
export async function openSession(ort, model, dModel, { reuseOutput, ...options }) {
  const session = await ort.InferenceSession.create(model, { graphOptimizationLevel: 'all', ...options });
  return {
    prepare(x, tokens) {
      const feeds = { x: new ort.Tensor(x, [tokens, dModel]) };
      const fetches = { down: reuseOutput ? new ort.Tensor(new Float32Array(x.length), [tokens, dModel]) : null };
      const call = () => session.run(feeds, fetches);
      return { call, result: async () => (await call()).down.data };
    },
    close: () => session.release(),
  };
}
