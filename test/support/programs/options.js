// What the programs of this folder share. Each takes options as JSON, and prints what it saw as JSON.

import { setTimeout as sleep } from 'node:timers/promises';

export const options = JSON.parse(process.argv[2]);

export const report = (result) => console.log(JSON.stringify(result));

/** Resident bytes, once garbage is collected and its finalisers have run. */
export async function settledMemory() {
  for (let round = 0; round < 3; round++) {
    globalThis.gc();
    await sleep(10);
  }
  return process.memoryUsage.rss();
}

/** Waits until the process has used no more than a tenth of a core for a while. False if it never does. */
export async function becomesIdle() {
  const windowMs = 150;
  for (let attempt = 0; attempt < 200; attempt++) {
    const before = process.cpuUsage();
    await sleep(windowMs);
    const { user, system } = process.cpuUsage(before);
    if ((user + system) / 1000 < windowMs / 10) return true;
  }
  return false;
}
