import { defineConfig } from 'vitest/config';
import { findUnrunnable, IS_WINDOWS, SLOWNESS } from './test/support/requirements.js';
import { skipReporter } from './test/support/skip-reporter.js';

const unrunnable = findUnrunnable();

export default defineConfig({
  test: {
    include: ['test/**/*.test.ts'],
    exclude: [...unrunnable.map(({ file }) => file), ...(IS_WINDOWS ? [] : ['test/windows/**'])],
    reporters: ['default', skipReporter(unrunnable)],
    testTimeout: 60_000 * SLOWNESS,
    hookTimeout: 90_000 * SLOWNESS,
    maxWorkers: 3,
    // The built package starts its own worker and child process, so Node must load it, not Vite.
    server: { deps: { external: [/\/dist\//] } },
    expect: { requireAssertions: true, poll: { timeout: 20_000 * SLOWNESS, interval: 20 } },
  },
});
