/** From what the user passes to a place that can be read. Each kind of place is loaded on first use. */

import { quote } from '../error.js';
import { alone, blobSource, type Location, memorySource, together } from './files.js';

/** A file, a folder, a URL, 'hf:owner/name[@revision][/file]', a Blob, bytes, or a model's several Files. */
export type Source = string | URL | Blob | ArrayBuffer | Uint8Array | ArrayLike<File>;

const isFile = (value: unknown): value is File => value instanceof Blob && 'name' in value;

export async function locate(source: Source, signal?: AbortSignal): Promise<Location> {
  if (source instanceof Uint8Array) return alone(memorySource('the Uint8Array', source));
  if (source instanceof ArrayBuffer) return alone(memorySource('the ArrayBuffer', new Uint8Array(source)));
  if (source instanceof Blob) return alone(blobSource((source as File).name || 'the Blob', source));
  const kind = Object.prototype.toString.call(source).slice('[object '.length, -1);
  const files = kind === 'Array' || kind === 'FileList' ? Array.from(source as ArrayLike<unknown>) : [];
  if (files.length > 0 && files.every(isFile)) return together(files);
  if ((typeof source !== 'string' && !(source instanceof URL)) || source === '') {
    throw new TypeError(
      `source must be a path, a URL, 'hf:owner/name', a Blob, one or more Files, or bytes, got ${source ? kind : quote(source)}`,
    );
  }
  const text = String(source);
  if (text.startsWith('hf:')) return (await import('./hub.js')).locateOnHub(text, signal);
  const scheme = /^([a-z][a-z\d+.-]+):\/\//i.exec(text)?.[1].toLowerCase();
  if (!scheme) return (await import('./local.js')).locatePath(text, signal);
  if (!/^(https?|file)$/.test(scheme))
    throw new TypeError(`source must be an http, https or file URL, got ${quote(scheme)}`);
  // The text is left out, since it may hold a password or a signature.
  if (!URL.canParse(text)) throw new TypeError(`source must be a valid URL, got a broken ${scheme} one`);
  if (scheme === 'file') return (await import('./local.js')).locatePath(new URL(text), signal);
  return (await import('./remote.js')).locateUrl(new URL(text), signal);
}
