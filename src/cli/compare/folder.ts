/** An experiment's folder. It holds the results, their report and the run in progress, and no other file is touched. */

import { createReadStream, statSync } from 'node:fs';
import { mkdir, readFile, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { buffer as gathered } from 'node:stream/consumers';
import { isDeepStrictEqual } from 'node:util';
import { quote } from '../../checkpoint/error.js';
import { writeWhole } from '../../checkpoint/saving/whole-file.js';
import { MOMENT_ARRAYS } from '../../cpu/moments.js';
import { layoutOf } from '../../model/train/layout.js';
import type { Recipe, RunName, Snapshot } from '../../model/train/run.js';
import { readText } from '../text-file.js';
import { REPORT_MARK, reportOf } from './report.js';
import { curveEnds, type Experiment, findingsOf, MOST_SEEDS, type Run, runOrder } from './results.js';

const FORMAT = 'swiglu compare';
/** A snapshot is this line, a line of JSON, and the floats of the trainer's state. */
const SNAPSHOT_MARK = `${FORMAT}: a run in progress\n`;

const startOf = (file: string): Promise<Buffer> => gathered(createReadStream(file, { end: 200 }));

const flagOf = (setting: string): string => `--${setting.replace(/[A-Z]/g, '-$&').toLowerCase()}`;

function parsed<T>(json: string): Partial<T> | undefined {
  try {
    return JSON.parse(json) ?? undefined;
  } catch {
    return undefined;
  }
}

/** The record that results.json holds, and that `--json` prints. */
export const recordOf = (experiment: Experiment): object => {
  const { runs, ...plan } = experiment;
  return { format: FORMAT, ...plan, findings: findingsOf(experiment), runs };
};

export class Folder {
  readonly results: string;
  readonly report: string;
  private readonly snapshot: string;

  constructor(
    private readonly path: string,
    private readonly plan: Omit<Experiment, 'runs'>,
  ) {
    [this.results, this.report, this.snapshot] = ['results.json', 'report.html', 'run.state'].map((name) =>
      join(path, name),
    );
  }

  /** Makes the folder if need be, and returns the runs that it holds. */
  async open(): Promise<Run[]> {
    if (statSync(this.path, { throwIfNoEntry: false })?.isDirectory() === false) throw this.refusal('is not a folder');
    const runs = await this.checkFiles();
    await mkdir(this.path, { recursive: true });
    await this.save(runs);
    return runs;
  }

  /** The results are written first, so that an interruption between the files loses nothing. */
  async save(runs: readonly Run[]): Promise<void> {
    const experiment = { ...this.plan, runs };
    await this.write(this.results, [`${JSON.stringify(recordOf(experiment), null, 2)}\n`]);
    await this.write(this.report, [reportOf(experiment)]);
  }

  async saveSnapshot(name: RunName, { losses, state }: Snapshot): Promise<void> {
    const floats = state.map(({ buffer, byteOffset, byteLength }) => new Uint8Array(buffer, byteOffset, byteLength));
    await this.write(this.snapshot, [
      SNAPSHOT_MARK,
      `${JSON.stringify({ run: this.keyOf(name), losses })}\n`,
      ...floats,
    ]);
  }

  /** One that is damaged or of another run is passed over: training again gives the same result. */
  async loadSnapshot(name: RunName): Promise<Snapshot | undefined> {
    if (!this.holds(this.snapshot)) return undefined;
    const bytes = await readFile(this.snapshot);
    const start = bytes.indexOf('\n', SNAPSHOT_MARK.length) + 1;
    const header = parsed<{ run: object; losses: number[] }>(bytes.toString('utf8', SNAPSHOT_MARK.length, start));
    const count = layoutOf({ ...this.plan.settings, ...name }).parameterCount;
    const whole = bytes.length - start === 4 * count * MOMENT_ARRAYS.length;
    if (!whole || !header?.losses || !isDeepStrictEqual(header.run, this.keyOf(name))) return undefined;
    const { buffer } = new Uint8Array(bytes.subarray(start));
    return {
      losses: header.losses,
      state: MOMENT_ARRAYS.map((_, i) => new Float32Array(buffer, 4 * count * i, count)),
    };
  }

  async dropSnapshot(): Promise<void> {
    await this.checkFiles();
    await rm(this.snapshot, { force: true });
  }

  private keyOf(name: RunName): object {
    return { ...name, ...this.plan.settings, sha256: this.plan.text.sha256 };
  }

  /** The folder is checked again each time, since hours may pass and another experiment may have begun in it. */
  private write(file: string, parts: readonly (string | Uint8Array)[]): Promise<void> {
    const chunks = parts.map((part) => (typeof part === 'string' ? Buffer.from(part) : part));
    return writeWhole(file, chunks, async () => void (await this.checkFiles()));
  }

  private refusal(reason: string, remedy = 'Choose another folder.'): RangeError {
    return new RangeError(`--output ${this.path} ${reason}. ${remedy}`);
  }

  private foreign(file: string): RangeError {
    return this.refusal(`holds ${file}, which is not as swiglu compare writes it`);
  }

  private holds(file: string): boolean {
    const found = statSync(file, { throwIfNoEntry: false });
    if (found && !found.isFile()) throw this.foreign(file);
    return found !== undefined;
  }

  private async checkFiles(): Promise<Run[]> {
    for (const [file, mark] of [
      [this.report, REPORT_MARK],
      [this.snapshot, SNAPSHOT_MARK],
    ]) {
      if (this.holds(file) && !(await startOf(file)).includes(mark)) throw this.foreign(file);
    }
    if (!this.holds(this.results)) return [];
    const found = parsed<Experiment & { format: string }>(await readText(this.results));
    if (found?.format !== FORMAT || !Array.isArray(found.runs)) throw this.foreign(this.results);
    // An experiment that was stopped before it had anything to keep binds the folder to nothing.
    if (found.runs.length === 0 && !this.holds(this.snapshot)) return [];
    this.checkSameExperiment(found);

    const order = runOrder(MOST_SEEDS);
    const points = curveEnds(this.plan.settings.steps).length;
    return found.runs.map((run: Partial<Run> | null, i) => {
      const { variant, seed, logPerplexity, curve } = run ?? {};
      const numbers =
        Array.isArray(curve) && curve.length === points && [logPerplexity, ...curve].every(Number.isFinite);
      if (!numbers || !isDeepStrictEqual({ variant, seed }, order[i])) throw this.foreign(this.results);
      return { variant, seed, logPerplexity, curve } as Run;
    });
  }

  private checkSameExperiment({ text, settings, runs = [] }: Partial<Experiment>): void {
    const { plan } = this;
    if (text?.sha256 !== plan.text.sha256) throw this.refusal(`holds results for another text, ${quote(text?.name)}`);
    const remedy = 'Give the same settings to go on with them, or choose another folder.';
    for (const [setting, value] of Object.entries(plan.settings)) {
      const earlier = settings?.[setting as keyof Recipe];
      if (earlier === value) continue;
      throw this.refusal(`holds results made with ${flagOf(setting)} ${quote(earlier)}, not ${value}`, remedy);
    }
    if (runs.length > runOrder(plan.seeds).length) {
      throw this.refusal(`holds results for more than --seeds ${plan.seeds}`, remedy);
    }
  }
}
