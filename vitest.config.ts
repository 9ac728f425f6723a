import { defineConfig } from 'vitest/config';

export default defineConfig({
  test: {
    include: ['test/**/*.test.ts'],
    testTimeout: 60_000,
    hookTimeout: 90_000,
    maxWorkers: 3,
    // The built package starts its own worker and child process, so Node must load it, not Vite.
    server: { deps: { external: [/\/dist\//] } },
    expect: { requireAssertions: true, poll: { timeout: 20_000, interval: 20 } },
  },
});
