/** WebGPU outside browsers: the runtime's own, or else Dawn. */

// Dawn ends the process if this is collected while one of its devices is in use.
let dawn: GPU | undefined;

async function loadDawn(): Promise<typeof import('webgpu')> {
  // Inside `try`, a bundler takes the package to be optional.
  try {
    return await import('webgpu');
  } catch (cause) {
    const reason = `it needs the npm package webgpu (${(cause as Error).message})`;
    throw new RangeError(`backend 'webgpu' is not available: ${reason}`, { cause });
  }
}

export async function systemGpu(): Promise<GPU | undefined> {
  if (globalThis.navigator?.gpu) return navigator.gpu;
  const { create } = await loadDawn();
  // Dawn then clears workgroup memory itself. SwiftShader takes seconds to compile the extension's way of doing it.
  dawn ??= create(['disable-dawn-features=use_vulkan_zero_initialize_workgroup_memory_extension']);
  return dawn;
}
