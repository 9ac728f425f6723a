import { defineConfig } from 'vitest/config';
import { LongFirst } from './test/support/long-first.js';
import { findUnrunnable, IS_WINDOWS, SLOWNESS } from './test/support/requirements.js';
import { skipReporter } from './test/support/skip-reporter.js';

const unrunnable = findUnrunnable();

// Reading extra certificates triples the start of Node, which the tests start thousands of times. Only installs need them.
if (process.env.NODE_EXTRA_CA_CERTS) process.env.REGISTRY_CA_CERTS = process.env.NODE_EXTRA_CA_CERTS;
delete process.env.NODE_EXTRA_CA_CERTS;

export default defineConfig({
  test: {
    include: ['test/**/*.test.ts'],
    exclude: [...unrunnable.map(({ file }) => file), ...(IS_WINDOWS ? [] : ['test/windows/**'])],
    reporters: ['default', skipReporter(unrunnable)],
    testTimeout: 60_000 * SLOWNESS,
    hookTimeout: 90_000 * SLOWNESS,
    // Tests spend half their time waiting, so this keeps two cores busy.
    maxWorkers: 4,
    sequence: { sequencer: LongFirst },
    // The built package starts its own worker and child process, so Node must load it, not Vite.
    server: { deps: { external: [/\/dist\//] } },
    expect: { requireAssertions: true, poll: { timeout: 20_000 * SLOWNESS, interval: 20 } },
  },
});
