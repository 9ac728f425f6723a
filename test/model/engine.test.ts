import fc from 'fast-check';
import { expect, onTestFinished, test } from 'vitest';
import { Rig } from './rig.js';
import { delayForm, RUNS, step, TIMEOUT } from './steps.js';
import { World } from './world.js';

const from = fc.constantFrom;
const who = fc.nat(2);
const pick = fc.nat(5);
const queue = from('jobs', 'mail');
const count = fc.integer({ min: 1, max: 6 });
const concurrency = from(1, 2, 3, 6);
const linger = from(undefined, undefined, { batchSize: 2, lingerMs: 1000 }, { batchSize: 4, lingerMs: 1000 });

const anyStep = fc.oneof(
  step(14, 'push', {
    who,
    queue,
    count,
    // Many to a block, a few to a block, and more than a block.
    bodyBytes: from(5, 5, 5, 300, 300, 5000, 17_000),
    priority: from(0, 0, 0, -1, 1),
    delayMs: from(0, 0, 0, 1000, 5000),
    delayForm,
    attempts: from(undefined, undefined, undefined, 1, 2, 5),
    lifeMs: from(0, 0, 0, 1000, 6000),
  }),
  step(4, 'moveClock', { byMs: from(999, 1, 1000, 5000, -3000) }),
  step(2, 'turn'),
  step(6, 'crash', { moment: from('between', 'before', 'after') }),
  step(3, 'die', { who, withProcess: fc.boolean() }),
  step(2, 'pause', { queue, paused: from(false, false, true) }),
  step(1, 'sweep', { queue, action: from('purge'), state: from('waiting', 'delayed', 'dead') }),
  step(1, 'sweep', { queue, action: from('revive'), state: from('delayed', 'dead') }),
  step(1, 'retryDead', { queue, pick }),
  step(5, 'takeJobs', { who, count, concurrency, linger }),
  step(5, 'startJobs', { who, count }),
  step(6, 'work', { who, count, concurrency, linger }),
  step(2, 'poison', { who, count, concurrency, runs: fc.integer({ min: 1, max: 4 }), withProcess: fc.boolean() }),
  step(12, 'endJob', { who, pick, outcome: from('done', 'done', 'returned', 'bury', 0, 2000) }),
  step(1, 'leave', { who }),
  step(4, 'takeBatch', { who, count }),
  step(6, 'send', { who, count, settles: fc.boolean() }),
  step(2, 'reject', { who, pick }),
  step(2, 'rewind', { who, resign: fc.boolean() }),
);

test('through any steps and crashes, each message is in one state and the broker gets it once', TIMEOUT, async () => {
  const reached = new Set();
  const steps = fc.array(anyStep, { maxLength: 120, size: 'max' });
  const property = fc.asyncProperty(from(2 ** 30, 60_000), steps, async (maxBytes, sequence) => {
    const rig = await Rig.start();
    try {
      const world = new World(rig, maxBytes);
      for (const each of sequence) world[each.kind](each);
      world.drain();
      for (const { state, failure } of world.model.messages)
        reached.add(failure.includes('ConsumerDied') ? 'poison' : state);
      for (const [how, count] of Object.entries(world.model.lingered)) if (count > 0) reached.add(`linger ${how}`);
      if (world.broker.skippedCount > 0) reached.add('resent');
    } finally {
      await rig.stop();
    }
  });
  await fc.assert(property, RUNS);
  expect([...reached].sort()).toEqual([
    'dead',
    'delivered',
    'dropped',
    'linger held',
    'linger over',
    'poison',
    'resent',
  ]);
});

test('delayed messages that a call lines up in a queue past its limit are dropped at its next change', async () => {
  const rig = await Rig.start();
  onTestFinished(() => rig.stop());
  const world = new World(rig, 60_000);
  const delayed = { who: 0, queue: 'mail', priority: 0, delayMs: 1000, lifeMs: 0 };
  world.push({ ...delayed, count: 1, bodyBytes: 17_000 });
  world.push({ ...delayed, count: 5, bodyBytes: 5000 });
  world.takeBatch({ who: 2, count: 1 });
  world.push({ ...delayed, count: 3, bodyBytes: 17_000, who: 1 });
  world.takeBatch({ who: 2, count: 1 });
  expect(world.model.usedBytes('mail')).toBeLessThanOrEqual(60_000);
});
