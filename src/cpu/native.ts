/** Chooses the native engine for this processor. */

import type { Target } from '../compiler/ir.js';
import { arm64Targets, supportedArm64Targets } from '../compiler/targets/arm64/index.js';
import { supportedX86Targets, windowsX86Targets, x86Targets } from '../compiler/targets/x86/index.js';
import { Engine } from './engine.js';
import { createNativeMachine, type NativeMachine, systems } from './machines/native.js';
import { once } from './once.js';
import { Pool } from './pool/pool.js';

interface Architecture {
  /** Fastest first. */
  readonly targets: readonly Target[];
  supported(machine: NativeMachine): readonly Target[];
}

function x64(targets: typeof x86Targets): Architecture {
  const supported = (machine: NativeMachine): Target[] => {
    const results = machine.allocate(16);
    return supportedX86Targets(
      targets,
      (code) => {
        const probe = machine.link(machine.install(code));
        return (eax, ecx) => {
          probe(results.address, eax, ecx, 0);
          return new Uint32Array(results.bytes.slice().buffer);
        };
      },
      machine.system.avx512OnDemand?.(),
    );
  };
  return { targets, supported };
}

/** By `process.arch`. */
const architectures: Record<string, Architecture | undefined> = {
  x64: x64(process.platform === 'win32' ? windowsX86Targets : x86Targets),
  arm64: { targets: arm64Targets, supported: ({ system }) => supportedArm64Targets(system.hasArmFeature) },
};

/** One engine for each instruction set that runs here, or the reason why there is none. */
const nativeEngines = once((): Engine[] | string => {
  const { targets, supported } = architectures[process.arch] as Architecture;
  try {
    const machine = createNativeMachine();
    const pool = new Pool(machine);
    const engines = supported(machine).map((target) => new Engine(machine, pool, target));
    return engines.length > 0 ? engines : `the processor lacks ${targets.at(-1)?.name.toUpperCase()}`;
  } catch (error) {
    const [cause] = `${error instanceof Error ? error.message : error}`.split(/\.?$/m);
    return `native code cannot run: ${cause}`;
  }
});

/** The targets that SWIGLU_ISA allows: the one that it names, and those after it. */
function allowedOf(targets: readonly Target[]): readonly Target[] {
  const name = process.env.SWIGLU_ISA;
  const index = name ? targets.findIndex((target) => target.name === name) : 0;
  if (index < 0) {
    throw new RangeError(
      `SWIGLU_ISA must be one of ${targets.map((t) => t.name).join(', ')}, got ${JSON.stringify(name)}`,
    );
  }
  return targets.slice(index);
}

/** The fastest engine that is allowed, or the reason why there is none. */
export function nativeEngine(): Engine | string {
  const { platform, arch } = process;
  const architecture = architectures[arch];
  if (!architecture || !systems[platform]) return `there is no native target for ${platform} on ${arch}`;
  const allowed = allowedOf(architecture.targets);
  const engines = nativeEngines();
  return typeof engines === 'string' ? engines : (engines.find(({ target }) => allowed.includes(target)) as Engine);
}
