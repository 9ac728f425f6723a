/** For a longer run: BOUNDS_RUNS=500 BOUNDS_SEED=2 npx vitest run test/bounds/mixes */
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { Rig } from '../model/rig.js';
import { seededRandom } from '../recovery/support.js';
import { BURSTS, HANDLERS, MIXES, MiB, NOISY, World } from './world.js';

const numRuns = Number(process.env.BOUNDS_RUNS ?? 10);
const seed = Number(process.env.BOUNDS_SEED ?? 1);

const from = fc.constantFrom;
const queue = from(...NOISY);
const overflow = from('reject', 'drop-oldest');
const step = (weight, kind, fields = {}) => ({ weight, arbitrary: fc.record({ kind: fc.constant(kind), ...fields }) });

const anyStep = fc.oneof(
  step(10, 'flood', {
    queue,
    // The smallest, and those that fit LMDB's pages worst.
    sizeBytes: from(1, 24, 100, 1000, 2050, 4100, 8150, 17_000, 100_000, 3_000_000),
    mix: from(...Object.keys(MIXES)),
    share: from(0.1, 0.6, 1.2, 2.5),
    threadCount: from(1, 3),
    isTrickle: from(false, false, false, true),
  }),
  step(7, 'consume', { queue, handler: from(...Object.keys(HANDLERS)), rounds: from(1, 5, 25) }),
  step(4, 'wait', { forMs: from(1000, 6000, 10 * 86_400_000) }),
  step(1, 'finishHeld'),
  step(1, 'sweep', { queue, action: from('purge'), state: from('waiting', 'delayed', 'dead') }),
  step(1, 'sweep', { queue, action: from('revive'), state: from('delayed', 'dead') }),
  step(1, 'limit', { queue, share: from(0.05, 0.5, 2), overflow }),
  step(1, 'restart'),
  step(5, 'burst', { queue, call: from(...Object.keys(BURSTS)) }),
  step(2, 'fullDisk', {
    queue,
    sizeBytes: from(24, 200, 4100, 100_000),
    mix: from(...Object.keys(MIXES)),
    restarts: fc.boolean(),
  }),
);

const delayed = { kind: 'flood', queue: 'a', sizeBytes: 100, mix: 'scattered', share: 0.9, threadCount: 1 };
/** Rare among random steps, so always run. */
const examples = [
  [{ maxBytes: 2 * MiB }, Object.keys(BURSTS).flatMap((call) => [delayed, { kind: 'burst', queue: 'a', call }]), 1],
  [{ maxBytes: 16 * MiB }, [{ kind: 'fullDisk', queue: 'a', sizeBytes: 24, mix: 'scattered', restarts: true }], 1],
];

test('through any mix of floods, delays, expiry, failures, bursts of calls and full disks, the folder is bounded and orders go through', {
  timeout: 60_000 + numRuns * 30_000,
}, async () => {
  let refusedCount = 0;
  const limits = fc.record({ maxBytes: from(MiB, 8 * MiB, 24 * MiB), overflow });
  const steps = fc.array(anyStep, { minLength: 10, maxLength: 20 });
  const property = fc.asyncProperty(limits, steps, fc.nat(), async (limit, sequence, worldSeed) => {
    const rig = await Rig.start();
    try {
      const world = new World(rig, limit, seededRandom(worldSeed));
      for (const each of sequence) {
        world[each.kind](each);
        world.check();
      }
      refusedCount += world.refusedCount;
      if (process.env.BOUNDS_LOG) console.log(limit.maxBytes / MiB, limit.overflow, (world.peakBytes / MiB).toFixed(1));
      expect(await rig.verify()).toMatchObject({ problems: [] });
    } finally {
      await rig.stop();
    }
  });
  await fc.assert(property, { seed, examples, numRuns: numRuns + examples.length, endOnFailure: true });
  expect(refusedCount).toBeGreaterThan(0);
});
