/** A checkpoint cannot be read, or does not say enough to give the right function. */
export class CheckpointError extends Error {
  override readonly name = 'CheckpointError';

  constructor(message: string, options?: ErrorOptions) {
    super(printable(message), options);
  }
}

export const corrupt = (label: string, fault: string): CheckpointError =>
  new CheckpointError(`${label} is corrupt: ${fault}`);

const LONGEST_QUOTATION = 200;
const LONGEST_LIST = 6;

/** Spells out control characters, so that text from a file cannot drive a terminal. */
export function printable(text: string): string {
  return text.replace(/[\p{C}\p{Zl}\p{Zp}]/gu, (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`);
}

/** A value from a file, fit for a message. */
export function quote(value: unknown): string {
  // JSON would show NaN and the infinities as null.
  const text = ['string', 'number'].includes(typeof value) ? String(value) : (JSON.stringify(value) ?? 'nothing');
  const short = printable(text.length > LONGEST_QUOTATION ? `${text.slice(0, LONGEST_QUOTATION)}…` : text);
  return typeof value === 'string' ? `'${short}'` : short;
}

export function quoteList(values: readonly unknown[]): string {
  const shown = values.slice(0, LONGEST_LIST).map(quote).join(', ');
  return values.length > LONGEST_LIST ? `${shown} and ${values.length - LONGEST_LIST} more` : shown;
}
