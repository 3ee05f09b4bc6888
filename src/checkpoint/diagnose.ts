/** Recognises the things that people find in the place of a checkpoint. */

import { CheckpointError } from './error.js';

export const PICKLE_NAME = /\.(pt|pth|bin|ckpt)$/i;

/** Enough of a file's start to tell what it is. */
export const TELLING_BYTES = 64;

export function pickleError(path: string): CheckpointError {
  const name = path.replace(/^.*[/\\]/, '');
  const [from, to] = [name, `${name.replace(PICKLE_NAME, '')}.safetensors`].map((text) => JSON.stringify(text));
  return new CheckpointError(
    `${path} is a pickled PyTorch file, which cannot be read without running it. Convert it with this line of Python, ` +
      `in its folder: import torch, safetensors.torch as st; weights = torch.load(${from}, "cpu", weights_only=True); ` +
      `st.save_file({k: v.contiguous().clone() for k, v in weights.get("state_dict", weights).items()}, ${to})`,
  );
}

export const NPY_MAGIC = '\x93NUMPY';

export const startOf = (bytes: Uint8Array): string => String.fromCharCode(...bytes.subarray(0, TELLING_BYTES));

/** What a clone without Git LFS has in the place of any large file. */
export function pointerError(label: string, bytes: Uint8Array): CheckpointError | undefined {
  if (!startOf(bytes).startsWith('version https://git-lfs')) return undefined;
  return new CheckpointError(`${label} is a Git LFS pointer, not the file itself. Run \`git lfs pull\` to fetch it.`);
}

export function diagnose(label: string, bytes: Uint8Array): CheckpointError | undefined {
  const start = startOf(bytes);
  if (start === '') return new CheckpointError(`${label} is empty. Download it again.`);
  if (start.startsWith(NPY_MAGIC)) {
    return new CheckpointError(`${label} is a NumPy array, not a checkpoint. The command takes those with --input.`);
  }
  if (/^(\xef\xbb\xbf)?\s*<(!doctype|!--|html|head|body|\?xml)/i.test(start)) {
    return new CheckpointError(
      `${label} is an HTML page, not a model's file. Use the file's download link (on the Hub, /resolve/ in place ` +
        "of /blob/), or pass 'hf:owner/name'.",
    );
  }
  // torch.save writes a zip archive, or in its old format a bare pickle with its protocol number.
  const isPickle = start.startsWith('PK\x03\x04') || (bytes[0] === 0x80 && bytes[1] >= 2 && bytes[1] <= 5);
  return isPickle ? pickleError(label) : pointerError(label, bytes);
}
