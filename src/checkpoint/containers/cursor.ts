/** Reads a header of unknown length from its start, and little beyond its end. */

import { checkLimit } from '../limits.js';
import { type ByteSource, cutOff } from '../sources/files.js';

const SMALLEST_READ = 2 ** 14;
const LARGEST_READ_AHEAD = 2 ** 22;

export class Cursor {
  position = 0;
  private view = new DataView(new ArrayBuffer(0));
  private viewStart = 0;

  constructor(readonly source: ByteSource) {}

  /** Refuses a length from the header before anything of that size is made. */
  expect(bytes: number): void {
    const end = this.position + bytes;
    if (end > this.source.size) throw cutOff(this.source, end);
    checkLimit(this.source.label, end, 'bytes of header');
  }

  skip(bytes: number): void {
    this.expect(bytes);
    this.position += bytes;
  }

  async take(bytes: number): Promise<DataView> {
    if (!this.holds(bytes)) await this.fill(bytes);
    const start = this.position - this.viewStart;
    this.position += bytes;
    return new DataView(this.view.buffer, start, bytes);
  }

  async u32(): Promise<number> {
    return (await this.take(4)).getUint32(0, true);
  }

  /** Inexact above 2⁵³, where no file can hold it anyway. */
  async u64(): Promise<number> {
    return Number((await this.take(8)).getBigUint64(0, true));
  }

  /** Skips strings that each follow their u64 length. A vocabulary has too many to wait once for each. */
  async skipStrings(count: number): Promise<void> {
    this.expect(8 * count);
    for (let index = 0; index < count; index++) {
      if (!this.holds(8)) await this.fill(8);
      const at = this.position - this.viewStart;
      this.skip(8 + this.view.getUint32(at, true) + 2 ** 32 * this.view.getUint32(at + 4, true));
    }
  }

  private holds(bytes: number): boolean {
    return this.position + bytes <= this.viewStart + this.view.byteLength;
  }

  /** Reads grow with the header, which bounds both their number and what is read in vain. */
  private async fill(bytes: number): Promise<void> {
    this.expect(bytes);
    const wanted = Math.max(bytes, SMALLEST_READ, Math.min(this.position >> 1, LARGEST_READ_AHEAD));
    const buffer = new Uint8Array(Math.min(wanted, this.source.size - this.position));
    await this.source.read(this.position, buffer);
    this.view = new DataView(buffer.buffer);
    this.viewStart = this.position;
  }
}
