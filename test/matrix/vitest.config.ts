import { defineConfig } from 'vitest/config';
import main from '../../vitest.config.js';

export default defineConfig({
  test: { ...main.test, include: ['test/matrix/*.matrix.ts'], testTimeout: 1_800_000, maxWorkers: 1 },
});
