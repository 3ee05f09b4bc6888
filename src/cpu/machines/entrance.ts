/**
 * All kernels are called through one entrance, which jumps to the address in its fifth argument. koffi aborts the
 * process if a thread is stopped while it wraps a function, so none is wrapped once a thread has started work.
 */

/** Where indirect branches are tracked, a call may land only on this. */
const ENDBR64 = [0xf3, 0x0f, 0x1e, 0xfa];
const JMP_R8 = [0x41, 0xff, 0xe0];
/** Windows passes a fifth argument on the stack, past the return address and the slots of the first four. */
const JMP_AT_RSP_PLUS_40 = [0xff, 0x64, 0x24, 0x28];
const BR_X4 = [0x80, 0x00, 0x1f, 0xd6];

export function entranceCode(): Uint8Array {
  if (process.arch === 'arm64') return Uint8Array.from(BR_X4);
  return Uint8Array.of(...ENDBR64, ...(process.platform === 'win32' ? JMP_AT_RSP_PLUS_40 : JMP_R8));
}
