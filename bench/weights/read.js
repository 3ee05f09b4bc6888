import { closeSync, openSync, readSync } from 'node:fs';

function readBytes(path, offset, length) {
  const bytes = new Uint8Array(length);
  const file = openSync(path);
  const got = readSync(file, bytes, 0, length, offset);
  closeSync(file);
  if (got !== length) throw new Error(`${path} is cut off: delete it, and it will be made again`);
  return bytes;
}

export const readFloats = (path, count) => new Float32Array(readBytes(path, 0, 4 * count).buffer);

/** The stored bytes of one of a layer file's tensors, or of one expert in it. */
export function readTensor(file, role, expert) {
  const { offset, bytes, experts } = file.tensors[role];
  if (expert === undefined) return readBytes(file.path, offset, bytes);
  return readBytes(file.path, offset + (expert * bytes) / experts, bytes / experts);
}
