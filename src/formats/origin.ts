export const SPLITS = ['gate-first', 'gate-last', 'interleaved'] as const;

/** Where the gate's rows lie in a matrix that holds both gate and up. Interleaved, they are the even ones. */
export type Split = (typeof SPLITS)[number];

/** Either `gateUp` and `split`, or `up` with a `gate` unless the block is plain. */
export interface TensorNames {
  readonly gate?: string;
  readonly up?: string;
  readonly gateUp?: string;
  readonly down: string;
  readonly split?: Split;
}

/** How a layer lay in the checkpoint that it came from. */
export interface Origin {
  /** The block's name and number, as `listFFNs` gives them. */
  readonly name: string;
  readonly layer: number;
  /** Whole names. Absent where the layer was only part of a tensor. */
  readonly tensors?: TensorNames;
  /** For a saved layer that was computing in bfloat16. */
  readonly compute?: 'bf16';
}
