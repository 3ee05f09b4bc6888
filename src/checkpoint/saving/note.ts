/** What a file that we wrote says of itself: one JSON object in its safetensors metadata. */

import { CheckpointError, corrupt, quote } from '../error.js';
import { type JsonObject, parseJson } from '../json.js';

const NOTE_KEY = 'swiglu';

/** Goes up when an older reader would misread a file. Every earlier version must still open. */
const FORMAT_VERSION = 1;

export type SavedKind = 'layer' | 'optimizer';

/** The other fields depend on the kind. Whoever reads them from a file checks them. */
export type Note = JsonObject & { readonly kind: SavedKind };

export function metadataFor(note: Note, tensorCount: number): Record<string, string> {
  // Transformers looks for `format`.
  return { format: 'pt', [NOTE_KEY]: JSON.stringify({ version: FORMAT_VERSION, ...note, tensorCount }) };
}

/** Undefined for someone else's file. */
export function noteIn(label: string, metadata: JsonObject, tensorCount: number): Note | undefined {
  const text = metadata[NOTE_KEY];
  if (typeof text !== 'string') return undefined;
  const note = parseJson(`the ${NOTE_KEY} metadata of ${label}`, new TextEncoder().encode(text));
  if (note.version !== FORMAT_VERSION) {
    throw new CheckpointError(
      `${label} has format version ${quote(note.version)}, and this swiglu reads version ${FORMAT_VERSION}. ` +
        'Open it with the release that wrote it, or a later one.',
    );
  }
  // A script that merges a layer into its model may carry the metadata along.
  return note.tensorCount === tensorCount ? (note as Note) : undefined;
}

export const corruptNote = (label: string, fault: string): CheckpointError =>
  corrupt(label, `in its ${NOTE_KEY} metadata, ${fault}`);
