/** Opens the visitor's files, lists their feed-forward layers, and shows the activity of one. */

import { createFFN, inspectCheckpoint, type LayerSummary, loadFFN, serializeFFN, type Variant } from 'swiglu';
import { type Activity, activityOf } from './activity.js';
import { Chart } from './chart.js';
import { addOptions, byId, element, field, fillTable, latestOnly, say, tableRow } from './dom.js';
import { bytes, count, counted, percent } from './format.js';
import { GATES } from './gates.js';

const PLAIN_VARIANTS: readonly Variant[] = ['relu', 'gelu', 'gelu-tanh', 'swish'];

function layerRow(layer: LayerSummary, index: number): HTMLElement {
  const { name, variant, dModel, dHidden, experts, types, share } = layer;
  const radio = element('input', { type: 'radio', name: 'layer', value: `${index}`, checked: index === 0 });
  const widths = element('span', {}, `${dModel} × ${dHidden}`);
  if (experts) widths.append(element('small', {}, counted(experts.count, 'expert')));
  const label = element('label', {}, radio, element('bdi', {}, name));
  return tableRow(label, variant ?? 'unknown', widths, types.join(', '), bytes(layer.bytes), percent(share));
}

function showActivity(name: string, { method, figures, plots }: Activity): void {
  byId('activity-name').textContent = name;
  byId('activity-method').textContent = method;
  byId('activity-figures').replaceChildren(
    ...figures.map(([value, meaning]) => element('div', {}, element('dt', {}, value), element('dd', {}, meaning))),
  );
  byId('activity-charts').replaceChildren(
    ...plots.map((plot) => {
      const figure = element('figure');
      new Chart(figure).show(plot);
      return figure;
    }),
  );
  byId('activity').hidden = false;
}

async function sampleFile(): Promise<File> {
  const layer = await createFFN({ dModel: 256 });
  const saved = await serializeFFN(layer).finally(() => layer.dispose());
  return new File([saved], 'random.safetensors');
}

/** The whole window takes drops, since a file that missed the box would replace the page. */
function onDrop(box: HTMLElement, receive: (files: File[]) => void): void {
  for (const type of ['dragover', 'dragleave', 'drop'] as const) {
    window.addEventListener(type, (event) => {
      if (!event.dataTransfer?.types.includes('Files')) return;
      event.preventDefault();
      box.classList.toggle('over', type === 'dragover');
      if (type !== 'drop') return;
      box.scrollIntoView({ block: 'nearest' });
      receive([...event.dataTransfer.files]);
    });
  }
}

export function startCheckpoint(): void {
  const form = byId<HTMLFormElement>('layers-form');
  const [openStatus, activityStatus] = [byId('checkpoint-status'), byId('activity-status')];
  const [opening, measuring] = [openStatus, activityStatus].map(latestOnly);
  const variant = field<HTMLSelectElement>(form, 'variant');
  variant.append(new Option('the model’s', ''));
  addOptions(variant, [...GATES.map((entry) => entry.variant), ...PLAIN_VARIANTS]);

  const measure = (files: File[], layers: readonly LayerSummary[]): Promise<void> =>
    measuring(async (signal) => {
      const { name, variant: stated } = layers[Number(new FormData(form).get('layer'))];
      byId('activity').hidden = true;
      if (!stated && !variant.value) {
        throw new Error('These files do not settle the gate. Choose one above, or open them with their config.json.');
      }
      const layer = await loadFFN(files, {
        layer: name,
        variant: (variant.value || undefined) as Variant | undefined,
        signal,
        onProgress({ loaded, total }) {
          if (!signal.aborted) say(activityStatus, `Reading ${bytes(loaded)} of ${bytes(total)}…`);
        },
      });
      const activity = await activityOf(layer).finally(() => layer.dispose());
      signal.throwIfAborted();
      say(activityStatus);
      showActivity(name, activity);
    });

  const open = (chosen: File[] | Promise<File[]>): Promise<void> =>
    opening(async (signal) => {
      measuring();
      byId('opened').hidden = true;
      say(openStatus, 'Reading the headers…');
      const files = await chosen;
      const { format, architecture, parameters, layers } = await inspectCheckpoint(files, { signal });
      signal.throwIfAborted();
      const share = layers.reduce((total, layer) => total + layer.share, 0);
      byId('checkpoint-name').textContent = files.length === 1 ? files[0].name : counted(files.length, 'file');
      byId('checkpoint-summary').textContent =
        `${architecture ? `${architecture} in ` : ''}${format}, with ${count(parameters)} parameters. ` +
        `${percent(share)} of them are in ${counted(layers.length, 'feed-forward layer')}.`;
      fillTable(byId('layers-table'), ['Layer', 'Gate', 'Widths', 'Type', 'Size', 'Share'], layers.map(layerRow));
      say(openStatus);
      byId('opened').hidden = false;
      variant.value = '';
      form.onchange = () => measure(files, layers);
      await measure(files, layers);
    });

  const picker = byId<HTMLInputElement>('files');
  picker.addEventListener('change', () => {
    if (picker.files?.length) open([...picker.files]);
    // The same file can then be chosen again.
    picker.value = '';
  });
  byId('sample').addEventListener('click', () => open(Promise.all([sampleFile()])));
  form.addEventListener('submit', (event) => event.preventDefault());
  onDrop(byId('drop'), open);
}
