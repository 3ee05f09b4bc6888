/** `swiglu inspect`: a checkpoint's feed-forward layers, from its headers alone. */

import type { Command } from 'commander';
import { inspectCheckpoint, type LayerSummary, type OpenOptions } from '../index.js';
import { CHECKPOINT_FORMS, configOption } from './options.js';
import { countOf, formatBytes, formatCount, formatShare, printResult, table } from './print.js';

export function addInspect(program: Command): void {
  program
    .command('inspect')
    .summary("list a checkpoint's feed-forward layers")
    .description("Give each feed-forward layer's variant, widths, types, experts and share of the model.")
    .argument('<checkpoint>', CHECKPOINT_FORMS)
    .addOption(configOption())
    .action(inspect);
}

function formatExperts({ experts }: LayerSummary): string {
  if (!experts) return '-';
  const { count, topK = '?', sharedHidden } = experts;
  return `${topK} of ${count}${sharedHidden === undefined ? '' : ` + shared ${sharedHidden}`}`;
}

async function inspect(checkpoint: string, options: OpenOptions, command: Command): Promise<void> {
  const summary = await inspectCheckpoint(checkpoint, options);
  const { format, architecture = 'unknown architecture', parameters, bytes, layers } = summary;
  const total = (key: 'parameters' | 'bytes' | 'share'): number => layers.reduce((sum, layer) => sum + layer[key], 0);
  const headings = ['name', 'layer', 'variant', 'width', 'hidden', 'types', 'experts', 'parameters', 'size', 'share'];
  const rows = layers.map((layer) => [
    layer.name,
    `${layer.layer}`,
    layer.variant ?? '?',
    `${layer.dModel}`,
    `${layer.dHidden}`,
    layer.types.join(', '),
    formatExperts(layer),
    formatCount(layer.parameters),
    formatBytes(layer.bytes),
    formatShare(layer.share, 1),
  ]);
  const problems = new Set(layers.flatMap(({ problem }) => problem ?? []));
  printResult(command, summary, [
    `${architecture}, ${format}, ${formatCount(parameters)} parameters, ${formatBytes(bytes)}`,
    '',
    ...table([headings, ...rows]),
    '',
    `${countOf(layers.length, 'feed-forward layer')}: ${formatCount(total('parameters'))} parameters, ` +
      `${formatBytes(total('bytes'))}, ${formatShare(total('share'), 1)} of the model`,
    ...[...problems].map((problem) => `note: ${problem}`),
  ]);
}
