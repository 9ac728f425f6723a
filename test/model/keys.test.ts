import fc from 'fast-check';
import { expect, test } from 'vitest';
import { KeysWorld, SCHEDULE_NAMES } from './keys-world.js';
import { Rig } from './rig.js';
import { delayForm, RUNS, step, TIMEOUT } from './steps.js';
import { TIMINGS } from './ticks.js';

const from = fc.constantFrom;
const who = fc.nat(1);
const pick = fc.nat(5);
const state = from('active', 'active', 'waiting', 'delayed', 'dead', 'completed', 'gone');
const dedupeKey = from(undefined, undefined, 'a', 'b');

const anyStep = fc.oneof(
  step(12, 'push', {
    count: fc.integer({ min: 1, max: 3 }),
    bodyBytes: from(5, 5, 5000, 17_000),
    options: fc.record({
      group: from(undefined, 'g', 'g', 'h'),
      priority: from(0, 0, 0, 1),
      delayMs: from(0, 0, 0, 1000, 5000),
      delayForm,
      lifeMs: from(0, 0, 0, 0, 2000),
      dedupeKey,
      replace: fc.boolean(),
      dedupeMs: from(undefined, undefined, 2500),
    }),
  }),
  step(4, 'moveClock', { byMs: from(1, 999, 1000, 5000) }),
  step(6, 'crash', { moment: from('between', 'before', 'after') }),
  step(1, 'die', { who }),
  step(10, 'work', { who, count: fc.nat(3), endCount: from(0, 0, 1, 3) }),
  step(10, 'endJob', { who, pick, outcome: from('done', 'value', 'retry', 'bury', 'postpone') }),
  step(4, 'cancel', { pick, state, dedupeKey }),
  step(2, 'promote', { pick }),
  step(2, 'retryDead'),
  step(1, 'purge', { state: from('waiting', 'delayed', 'dead') }),
  step(6, 'awaitResult', { pick, state }),
  step(4, 'schedule', { name: from(...SCHEDULE_NAMES), timing: from(undefined, ...TIMINGS), value: from('x', 'y') }),
);

test(
  'through any steps and crashes, groups keep order, keys absorb, ticks push once, and each job and its result can be found',
  TIMEOUT,
  async () => {
    const reached = new Set();
    const steps = fc.array(anyStep, { maxLength: 110, size: 'max' });
    const property = fc.asyncProperty(from(3000, 0), steps, async (keepMs, sequence) => {
      const rig = await Rig.start();
      try {
        const world = new KeysWorld(rig, keepMs);
        for (const each of sequence) world[each.kind](each);
        world.drain();
        for (const fact of world.reached) reached.add(fact);
      } finally {
        await rig.stop();
      }
    });
    await fc.assert(property, RUNS);
    const cancels = ['active', 'dead', 'delayed', 'waiting'].map((state) => `cancelled while ${state}`);
    expect([...reached].sort()).toEqual([
      'absorbed',
      ...cancels,
      'expired',
      'key taken',
      'parked',
      'purged',
      'replaced',
      'replaced while it ran',
      ...['ERR_JOB_CANCELLED', 'ERR_JOB_GONE', 'after a crash', 'done', 'failed: no'].map((got) => `result ${got}`),
      ...['Asia/Kolkata', 'UTC', 'step'].map((zone) => `ticked in ${zone}`),
    ]);
  },
);
