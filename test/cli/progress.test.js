import { expect, onTestFinished, test, vi } from 'vitest';
import { withProgressBar } from '../../dist/cli/progress.js';

/** What reaches standard error during a load that takes this long on a mock clock, and then fails. */
async function shownDuring(milliseconds, isTTY) {
  const write = vi.spyOn(process.stderr, 'write').mockReturnValue(true);
  const wasTTY = process.stderr.isTTY;
  process.stderr.isTTY = isTTY;
  vi.useFakeTimers();
  onTestFinished(() => {
    vi.useRealTimers();
    process.stderr.isTTY = wasTTY;
    write.mockRestore();
  });
  const load = withProgressBar(async (onProgress) => {
    for (const loaded of [1e6, 3e6, 4e6]) {
      onProgress({ loaded, total: 8e6 });
      vi.advanceTimersByTime(milliseconds / 3);
    }
    throw new Error('the connection was cut');
  });
  await expect(load).rejects.toThrow('the connection was cut');
  expect(vi.getTimerCount()).toBe(0);
  return write.mock.calls.map(([text]) => text).join('');
}

test('a long load shows a bar on a terminal', async () => {
  expect(await shownDuring(3000, true)).toMatch(/Loading .* 37% +3 MB of 8 MB.* 50% +4 MB of 8 MB/s);
});

test('a short load shows nothing', async () => {
  expect(await shownDuring(90, true)).toBe('');
});

test('nothing is shown in a pipe', async () => {
  expect(await shownDuring(3000, false)).toBe('');
});
