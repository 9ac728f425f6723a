/** For a longer run: MODEL_RUNS=5000 MODEL_SEED=2 npx vitest run test/model. Set MODEL_SHRINK to cut a failure down. */
import fc from 'fast-check';

const numRuns = Number(process.env.MODEL_RUNS ?? 120);

export const RUNS = {
  seed: Number(process.env.MODEL_SEED ?? 1),
  numRuns,
  endOnFailure: process.env.MODEL_SHRINK === undefined,
};
export const TIMEOUT = { timeout: 60_000 + numRuns * 1000 };

export const delayForm = fc.constantFrom('delayMs', 'delayMs', 'runAt', 'date');

export const step = (weight, kind, fields = {}) => ({
  weight,
  arbitrary: fc.record({ kind: fc.constant(kind), ...fields }),
});
