// Real models against PyTorch in float64.

import { execFile } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { afterEach, test, vi } from 'vitest';
import { listFFNs, loadFFN } from '../../dist/index.js';
import { expectRefusal, expectSameAs, fixture, folderWith } from '../checkpoint/files.js';
import { expectAccurate } from '../support/compare.js';
import { copiedAs, describeWith } from '../support/outside.js';

const run = promisify(execFile);
const inRepository = (path) => fileURLToPath(new URL(`../../${path}`, import.meta.url));

afterEach(() => vi.unstubAllEnvs());

function readNpy(ArrayType, ...path) {
  const file = readFileSync(join(...path));
  return copiedAs(ArrayType, file.subarray(10 + file.readUInt16LE(8)));
}

async function pytorch(python, model, names) {
  const folder = folderWith();
  const { stdout } = await run(python, [inRepository('scripts/reference_layers.py'), model, folder, ...names]);
  const x = readNpy(Float32Array, folder, 'x.npy');
  const expected = (name) => readNpy(Float64Array, folder, `${name}.npy`);
  return {
    path: stdout.trim().split('\n').at(-1),
    async expectLibrary(source, name) {
      const layer = await loadFFN(source, { layer: name, compute: 'f32' });
      expectAccurate(await layer.forward(x), expected(name), layer.dModel, { label: name });
      layer.dispose();
    },
    async expectCommand(source, name) {
      const { layer, dModel } = (await listFFNs(source)).find((listed) => listed.name === name);
      const options = ['--layer', `${layer}`, '--input', 'x.npy', '--output', 'y.npy'];
      await run(process.execPath, [inRepository('dist/bundle/cli.js'), 'run', source, ...options], { cwd: folder });
      expectAccurate(readNpy(Float32Array, folder, 'y.npy'), expected(name), dModel, { label: name });
    },
  };
}

describeWith('SWIGLU_TEST_PYTHON', 'real checkpoints against PyTorch', (python) => {
  describeWith('SWIGLU_TEST_DATA', 'checkpoints in the test data', (data) => {
    test('stories260K, through the library and the command', async () => {
      const model = join(data, 'stories260k', 'stories260K.gguf');
      const names = [0, 1, 2, 3, 4].map((layer) => `blk.${layer}`);
      const { expectLibrary, expectCommand } = await pytorch(python, model, names);
      for (const name of names) await expectLibrary(model, name);
      await expectCommand(model, 'blk.3');
    });

    test('a Gemma 3 from MLX, whose data is not aligned', async () => {
      const model = join(data, 'mlx-gemma3');
      const names = [0, 1].map((layer) => `model.layers.${layer}.mlp`);
      const { expectLibrary } = await pytorch(python, model, names);
      for (const name of names) await expectLibrary(model, name);
    });
  });

  test('SmolLM2-135M-Instruct, through the library and the command', async () => {
    const model = 'HuggingFaceTB/SmolLM2-135M-Instruct';
    const names = Array.from({ length: 30 }, (_, layer) => `model.layers.${layer}.mlp`);
    const { path, expectLibrary, expectCommand } = await pytorch(python, model, names);
    for (const name of names) await expectLibrary(path, name);
    await expectCommand(`hf:${model}`, names[11]);
  });

  test('Flan-T5-small, from the cache and by range requests', async () => {
    const model = 'google/flan-t5-small';
    const names = [0, 7].flatMap((block) => [
      `encoder.block.${block}.layer.1.DenseReluDense`,
      `decoder.block.${block}.layer.2.DenseReluDense`,
    ]);
    const { expectLibrary } = await pytorch(python, model, names);
    for (const name of names) await expectLibrary(`hf:${model}`, name);
    vi.stubEnv('HF_HUB_CACHE', folderWith());
    await expectLibrary(`hf:${model}`, names[3]);
  });

  test('the line of Python in the message converts a pickle', async () => {
    const folder = folderWith({ 'config.json': readFileSync(fixture('gemma', 'config.json')) });
    writeFileSync(join(folder, 'original'), readFileSync(fixture('gemma', 'model.safetensors')));
    const pickle = 'import torch, safetensors.torch as st; torch.save(st.load_file("original"), "pytorch_model.bin")';
    await run(python, ['-c', pickle], { cwd: folder });
    const { message } = await expectRefusal(join(folder, 'pytorch_model.bin'), {}, /pickled/);
    await run(python, ['-c', message.slice(message.indexOf('import torch'))], { cwd: folder });
    await expectSameAs('gemma', folder);
  });
});
