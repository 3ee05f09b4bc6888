import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { safetensorsBytes, writeLlama } from '../support/files.js';
import { outputOf, swiglu, swigluJson, temporaryFolder } from '../support/process.js';
import { randomMatrix, randomWeights } from '../support/random.js';

test('plan sets a gated block beside a plain one, and offers an aligned width', () => {
  expect(swigluJson('plan', '512')).toMatchObject({
    gated: { dHidden: 1365, parameterCount: 2_096_640, operationsPerToken: 4_193_280, bytes: 8_386_560 },
    plain: { dHidden: 2048, parameterCount: 2_097_152, operationsPerToken: 4_194_304, bytes: 8_388_608 },
    notes: [{ kind: 'unaligned', suggestedHidden: 1344 }],
  });
});

test("plan follows Llama's rule, and counts quantised bytes", () => {
  expect(swigluJson('plan', '4096', '--multiple-of', '1024', '--multiplier', '1.3', '--dtype', 'q4_0')).toMatchObject({
    gated: { dHidden: 14336, bytes: (3 * 4096 * 14336 * 18) / 32 },
    notes: [],
  });
});

test('plan says when a width skips the two-thirds cut', () => {
  const text = outputOf(swiglu('plan', '768', '--hidden', '3072'));
  expect(text).toMatch(/^parameters +7,077,888 +4,718,592 +150%$/m);
  expect(text).toMatch(/skips the two-thirds cut.*50% more parameters.*gives 2048\./);
});

test('plan says so too when a width is a little under the plain one', () => {
  expect(outputOf(swiglu('plan', '512', '--hidden', '2000'))).toMatch(/skips the two-thirds cut.*46% more/);
});

test.each([
  [['run', '--tokens', '99999999999'], /--tokens must be at most 2097152 at width 512/],
  [['run', '--output', ''], /--output.*Expected a path/],
  [[], /expected a command: run, inspect, plan, bench/],
])('%j gets a message that says what is wrong', (args, message) => {
  const { status, stdout } = swiglu(...args, '--json');
  expect(status).toBe(2);
  expect(JSON.parse(stdout).error.message).toMatch(message);
});

test('plan refuses a width together with a rule for it', () => {
  expect(swiglu('plan', '--hidden', '100', '--multiple-of', '8').status).toBe(2);
});

test('bench gives the limit that its ceilings set', () => {
  const report = swigluJson('bench', '64', '--hidden', '128', '--tokens', '1,64', '--dtype', 'q8_0', '--threads', '1');
  expect(report).toMatchObject({ dModel: 64, dHidden: 128, info: { compute: 'int8', threads: 1 } });
  expect(report.results.map(({ tokens }) => tokens)).toEqual([1, 64]);
  const parameters = 3 * 64 * 128;
  for (const { tokens, milliseconds, limitMilliseconds, shareOfLimit } of report.results) {
    const seconds = Math.max(
      (2 * parameters * tokens) / report.operationsPerSecond,
      (parameters * 34) / 32 / report.bytesPerSecond,
    );
    expect(limitMilliseconds / (1000 * seconds)).toBeCloseTo(1, 9);
    expect((shareOfLimit * milliseconds) / limitMilliseconds).toBeCloseTo(1, 9);
  }
});

test('inspect lists the layers and their share of the model', () => {
  const folder = temporaryFolder();
  writeLlama(folder);
  const layer = { variant: 'swiglu', dModel: 40, dHidden: 64, types: ['f32'], parameters: 7680, share: 0.375 };
  expect(swigluJson('inspect', folder)).toMatchObject({ parameters: 20_480, layers: [layer, layer] });
  const text = outputOf(swiglu('inspect', folder));
  expect(text).toMatch(/^model\.layers\.1\S* +1 +swiglu +40 +64 +f32 +- +7,680 +30\.7 kB +37\.5%$/m);
  expect(text).toMatch(/2 feed-forward layers: 15,360 parameters.*75\.0% of the model/);
});

test('inspect shows experts, and what the checkpoint leaves unsettled', () => {
  const { gate: w1, up: w3, down: w2 } = randomWeights(8, 12);
  const prefix = 'model.layers.0.block_sparse_moe';
  const experts = [0, 1, 2].flatMap((e) =>
    Object.entries({ w1, w2, w3 }).map(([name, matrix]) => [`${prefix}.experts.${e}.${name}.weight`, matrix]),
  );
  const path = join(temporaryFolder(), 'model.safetensors');
  writeFileSync(
    path,
    safetensorsBytes({ [`${prefix}.gate.weight`]: randomMatrix(3, 8, 1), ...Object.fromEntries(experts) }),
  );
  expect(outputOf(swiglu('inspect', path))).toMatch(/\? of 3.*note: /s);
  const config = JSON.stringify({ model_type: 'mixtral', hidden_act: 'silu', num_experts_per_tok: 2 });
  expect(outputOf(swiglu('inspect', path, '--config', config))).toMatch(/swiglu +8 +12 +f32 +2 of 3/);
});

test("inspect prints a checkpoint's text as text", () => {
  const folder = temporaryFolder();
  writeLlama(folder, { model_type: 'llama\x1b]0;title\x07\u202e' });
  const text = outputOf(swiglu('inspect', folder));
  expect(text).toContain('title');
  expect(text.replaceAll('\n', '')).not.toMatch(/\p{C}/u);
});
