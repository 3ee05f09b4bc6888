/** A first-fit allocator over a range that can only grow. */
export class Heap {
  /** In order of address, and never adjacent. */
  private readonly gaps: { start: number; end: number }[] = [];
  /** Nothing from this address on has ever been taken. */
  untouched = 0;

  /** `grow` makes the range end at or past the given address, and returns where it then ends. */
  constructor(
    private end: number,
    private readonly grow: (end: number) => number,
  ) {}

  take(size: number): number {
    const index = this.gaps.findIndex(({ start, end }) => end - start >= size);
    if (index < 0) {
      const last = this.gaps.at(-1);
      const oldEnd = this.end;
      this.end = this.grow((last?.end === oldEnd ? last.start : oldEnd) + size);
      this.give(oldEnd, this.end - oldEnd);
      return this.take(size);
    }
    const gap = this.gaps[index];
    gap.start += size;
    this.untouched = Math.max(this.untouched, gap.start);
    if (gap.start === gap.end) this.gaps.splice(index, 1);
    return gap.start - size;
  }

  give(start: number, size: number): void {
    const gap = { start, end: start + size };
    const index = this.firstAfter(start);
    if (this.gaps[index]?.start === gap.end) gap.end = this.gaps.splice(index, 1)[0].end;
    if (this.gaps[index - 1]?.end === gap.start) this.gaps[index - 1].end = gap.end;
    else this.gaps.splice(index, 0, gap);
  }

  private firstAfter(address: number): number {
    let [low, high] = [0, this.gaps.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (this.gaps[middle].start > address) high = middle;
      else low = middle + 1;
    }
    return low;
  }
}
