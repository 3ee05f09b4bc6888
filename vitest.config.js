import { defineConfig } from 'vitest/config';

// Tests run the built package as Node loads it, since worker threads cannot load TypeScript.
const shared = {
  server: { deps: { external: [/\/dist\//] } },
  testTimeout: 120_000,
  hookTimeout: 120_000,
  unstubEnvs: true,
  expect: { requireAssertions: true },
};

export default defineConfig({
  test: {
    // The default leaves one core idle, which is half of a small machine.
    maxWorkers: '100%',
    projects: [
      {
        test: {
          ...shared,
          name: 'unit',
          include: ['test/**/*.test.js'],
          exclude: ['test/{outside,browser,webgpu}/**'],
        },
      },
      { test: { ...shared, name: 'browser', include: ['test/browser/**/*.test.js'] } },
      { test: { ...shared, name: 'outside', include: ['test/outside/**/*.test.js'], testTimeout: 900_000 } },
    ],
  },
});
