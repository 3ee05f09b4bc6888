/** The limits that Linux may have put on this process, and that Node 20 does not look at. */

import type * as Files from 'node:fs';
import { createRequire } from 'node:module';
import { posix } from 'node:path';

function readIfPresent(path: string): string {
  // Importing it would load all of Node's streams, which takes a tenth of the time to a first result.
  const files: typeof Files = createRequire(import.meta.url)('node:fs');
  try {
    return files.readFileSync(path, 'utf8');
  } catch {
    return '';
  }
}

/** The tightest CPU quota, in cores, on this process's control group or one above it. */
export function cpuQuota(read = readIfPresent): number {
  let cores = Infinity;
  for (const [, controllers, group] of read('/proc/self/cgroup').matchAll(/^\d+:(|(?:.*,)?cpu(?:,.*)?):(\/.*)$/gm)) {
    for (let folder = group, last = ''; folder !== last; last = folder, folder = posix.dirname(folder)) {
      const under = (mount: string, name: string): string => read(posix.join('/sys/fs/cgroup', mount, folder, name));
      // A kernel may list the controllers in another order than their folder's name does.
      const file = (name: string): string => under(controllers, name).trim() || under('cpu', name);
      const limit = controllers ? `${file('cpu.cfs_quota_us')} ${file('cpu.cfs_period_us')}` : under('', 'cpu.max');
      const [quota, period] = limit.split(/\s+/).map(Number);
      if (quota > 0 && period > 0) cores = Math.min(cores, quota / period);
    }
  }
  return cores;
}

/** The bytes of addresses that `ulimit -v` still leaves. */
export function addressSpaceLeft(): number {
  const [, limit] = /^Max address space +(\d+)/m.exec(readIfPresent('/proc/self/limits')) ?? [];
  if (!limit) return Infinity;
  const [, usedKibibytes = 0] = /^VmSize:\s+(\d+)/m.exec(readIfPresent('/proc/self/status')) ?? [];
  return Number(limit) - 1024 * Number(usedKibibytes);
}
