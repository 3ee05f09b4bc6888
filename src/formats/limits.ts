/** The largest layer, whether it comes from a caller or from a file. */

/** Twenty times the widest published layer. */
export const MAX_WIDTH = 1 << 20;
export const MAX_EXPERTS = 4096;
