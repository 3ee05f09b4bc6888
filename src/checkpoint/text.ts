/** UTF-8, or UTF-16 with a byte order mark, as PowerShell and Notepad save it. Undefined for any other bytes. */
export function decodeText(bytes: Uint8Array): string | undefined {
  const encoding = { '255,254': 'utf-16le', '254,255': 'utf-16be' }[bytes.subarray(0, 2).join()] ?? 'utf-8';
  try {
    const text = new TextDecoder(encoding, { fatal: true }).decode(bytes);
    // UTF-16 with no mark would pass for UTF-8, but for its zeros.
    return text.includes('\0') ? undefined : text;
  } catch {
    return undefined;
  }
}
