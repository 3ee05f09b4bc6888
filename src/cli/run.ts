/** `swiglu run`: one layer on a file of tokens, or the built-in comparison of a plain and a gated block. */

import { type Command, Option } from 'commander';
import { writeWhole } from '../checkpoint/saving/whole-file.js';
import { SPLITS } from '../formats/origin.js';
import { createFFN, type FFN, type LoadOptions, loadFFN, type MoE, type Tensor } from '../index.js';
import { DENSE_BACKENDS, type DenseRunOptions } from '../layers/options.js';
import { encodeNpy, readNpy } from './npy.js';
import {
  addLayerFlags,
  CHECKPOINT_FORMS,
  configOption,
  DEFAULT_MODEL_WIDTH,
  filePath,
  type LayerFlags,
  positiveInteger,
} from './options.js';
import { checkOutput } from './output-file.js';
import { formatBytes, formatCount, formatShape, formatTarget, formatTime, printResult, table } from './print.js';
import { withProgressBar } from './progress.js';
import { callMilliseconds, medianMilliseconds, sampleTokens } from './timing.js';

type TensorNames = NonNullable<LoadOptions['tensors']>;

interface RunFlags
  extends LayerFlags<DenseRunOptions>,
    Partial<TensorNames>,
    Pick<LoadOptions, 'layer' | 'config' | 'ignore'> {
  readonly input?: string;
  readonly output?: string;
  readonly tokens: number;
}

const DEFAULT_TOKENS = 4;

export function addRun(program: Command): void {
  const command = program
    .command('run')
    .summary('run a feed-forward layer')
    .description(
      'Run a layer of a checkpoint, or without one a block of seeded weights.\n' +
        'With no files at all, compare a ReLU block and a SwiGLU block of width 512.',
    )
    .argument('[checkpoint]', CHECKPOINT_FORMS)
    .option('--layer <n>', "the model's block number, or the start of the layer's name", (text) =>
      /^\d+$/.test(text) ? Number(text) : text,
    )
    .option('--input <x.npy>', 'float values, with the model width as the last axis', filePath)
    .option('--output <y.npy>', "where to write the result, as float32 in the input's shape", filePath)
    .addOption(
      new Option('--tokens <count>', 'how many seeded tokens to run when there is no input')
        .argParser(positiveInteger)
        .default(DEFAULT_TOKENS)
        .conflicts('input'),
    );
  addLayerFlags(command, DENSE_BACKENDS)
    .optionsGroup('For a model that is not recognised:')
    .option('--gate <name>', 'the matrix whose result is activated')
    .option('--up <name>', 'the linear matrix')
    .option('--gate-up <name>', 'both of them in one matrix')
    .addOption(new Option('--split <order>', 'how --gate-up divides').choices(SPLITS))
    .option('--down <name>', 'the output matrix')
    .option('--ignore <name>', 'a tensor in the block to leave out (may be repeated)', (name, names: string[] = []) => [
      ...names,
      name,
    ])
    .addOption(configOption())
    .action(run);
}

async function run(checkpoint: string | undefined, flags: RunFlags, command: Command): Promise<void> {
  const { layer, config, ignore, input, output, tokens, gate, up, gateUp, split, down, ...layerFlags } = flags;
  const names = { gate, up, gateUp, split, down };
  // `loadFFN` says which names are missing.
  const tensors = Object.values(names).some((name) => name !== undefined) ? (names as TensorNames) : undefined;
  if (checkpoint === undefined) {
    if (layer !== undefined || tensors || config || ignore)
      throw new TypeError('--layer, --config, --ignore and tensor names need a checkpoint.');
    if (input === undefined && output === undefined) return compareBlocks(tokens, layerFlags, command);
  }

  // Mistakes in the files come out before a load that may take minutes.
  const given = input === undefined ? undefined : await readNpy(input);
  if (given?.dims.length === 0) throw new Error(`${input}: expected an array of tokens, got a single number`);
  if (output !== undefined) await checkOutput(output, input);
  using block = await (checkpoint === undefined
    ? createFFN({ ...layerFlags, dModel: given?.dims.at(-1) ?? DEFAULT_MODEL_WIDTH })
    : withProgressBar((onProgress) =>
        loadFFN(checkpoint, { ...layerFlags, layer, config, ignore, tensors, onProgress }),
      ));

  const x: Tensor = given ?? { data: sampleTokens(tokens, block.dModel), dims: [tokens, block.dModel] };
  if (x.dims.at(-1) !== block.dModel) {
    throw new Error(`${input}: expected a last axis of ${block.dModel}, the layer's width, got ${formatShape(x.dims)}`);
  }
  const y: Tensor = { data: new Float32Array(x.data.length), dims: x.dims };
  const milliseconds = await callMilliseconds(block, x.data, y.data);
  if (output !== undefined) await writeWhole(output, encodeNpy(y));

  const result = summarize(block, x.dims, milliseconds);
  printResult(command, { ...result, checkpoint, layer, output }, [
    ...formatRuns([result], 'first call'),
    output === undefined ? 'Add --output y.npy to keep the result.' : `Wrote ${output}`,
  ]);
}

/** The gated block has two thirds of the plain one's hidden width, so that their sizes match. */
async function compareBlocks(tokens: number, flags: LayerFlags<DenseRunOptions>, command: Command): Promise<void> {
  const { variant, beta, limit, ...runOptions } = flags;
  const x = sampleTokens(tokens, DEFAULT_MODEL_WIDTH);
  const blocks: RunSummary[] = [];
  for (const options of [{ ...runOptions, variant: 'relu' } as const, flags]) {
    using block = await createFFN({ ...options, dModel: DEFAULT_MODEL_WIDTH });
    blocks.push(summarize(block, [tokens, block.dModel], await medianMilliseconds(block, x)));
  }
  printResult(command, { blocks }, formatRuns(blocks, 'median time'));
}

interface RunSummary extends Pick<FFN | MoE, 'kind' | 'variant' | 'dModel' | 'dHidden' | 'parameterCount' | 'info'> {
  /** Of the input and of the output. */
  readonly shape: readonly number[];
  readonly milliseconds: number;
}

function summarize(block: FFN | MoE, shape: readonly number[], milliseconds: number): RunSummary {
  const { kind, variant, dModel, dHidden, parameterCount, info } = block;
  return { kind, variant, dModel, dHidden, parameterCount, shape, milliseconds, info };
}

function formatRuns(runs: readonly RunSummary[], timeHeading: string): string[] {
  const rows = runs.map(({ kind, variant, dHidden, parameterCount, shape, milliseconds, info }) => [
    kind === 'moe' ? `${variant} experts` : variant,
    formatShape(shape),
    `${dHidden}`,
    formatShape(shape),
    formatCount(parameterCount),
    formatBytes(info.bytes),
    formatTime(milliseconds),
  ]);
  const headings = ['block', 'input', 'hidden', 'output', 'parameters', 'weights', timeHeading];
  return [...table([headings, ...rows]), '', formatTarget(runs[0].info)];
}
