import { expect, test } from 'vitest';
import { audit, auditBounds, isClean } from '../../soak/audit.js';
import { auditFeatures, EXERCISES } from '../../soak/features/all.js';
import { run } from '../support/run.js';

test.each(['reject', 'drop-oldest'])(
  'a short soak of a full store under %s harms no healthy queue',
  async (overflow) => {
    const flags = ['--kills=20', '--seed=1', `--overflow=${overflow}`];
    const { code, stdout, stderr } = await run(process.execPath, ['build/soak/main.js', ...flags]);
    expect(code, stdout + stderr).toBe(0);
    expect(stdout).toMatch(/^messages: .* 0 lost, 0 repeated, 0 reordered$/m);
    expect(stdout).toMatch(/^features: ([1-9]\d* [a-z ]+, ){15,}[1-9]\d* ticks$/im);
    expect(stdout).toMatch(/^failing: .* [1-9]\d* dead$/m);
  },
  120_000,
);

test('a short soak of a trickle loses, repeats and reorders nothing', async () => {
  const { code, stdout, stderr } = await run(process.execPath, [
    'build/soak/main.js',
    '--kills=12',
    '--seed=1',
    '--trickle',
  ]);
  expect(code, stdout + stderr).toBe(0);
  expect(stdout).toMatch(/^messages: .* 0 lost, 0 repeated, 0 reordered$/m);
}, 120_000);

test('the audit notices a drop in a healthy queue, a folder past its bound, and a store that was never full', () => {
  const queues = { flood: { dropped: 9 }, failing: { dropped: 9 }, jobs: { dropped: 0 } };
  const stats = { maxBytes: 1000, queues };
  const boundBytes = 2000 + 20 * 2 ** 20;
  expect(auditBounds(stats, boundBytes, 1)).toEqual([]);
  expect(auditBounds(stats, boundBytes + 1, 1)).toHaveLength(1);
  expect(auditBounds({ ...stats, queues: { jobs: { dropped: 1 } } }, 0, 1)).toHaveLength(1);
  expect(auditBounds(stats, 0, 0)).toHaveLength(1);
});

test('the audit counts each kind of fault in messages', () => {
  const pushes = { 'a:0': [1, 2], 'b:0': [3, 6], 'c:0': [4, 5], 'a:1': [7, 8] };
  const entries = Object.entries(pushes).map(([key, [, returnedAt]]) => ({ is: 'pushed', keys: [key], returnedAt }));
  const faultsOf = (...keys) => {
    const arrived = keys.map((key) => ({ key, beganAt: pushes[key][0] }));
    const { lost, repeated, reordered } = audit({ entries, arrived, stored: [] }).messages;
    return [lost, repeated, reordered];
  };
  expect(faultsOf('a:0', 'b:0', 'c:0', 'a:1')).toEqual([0, 0, 0]);
  expect(faultsOf('a:0', 'c:0', 'b:0', 'a:1')).toEqual([0, 0, 0]);
  expect(faultsOf('a:0', 'c:0', 'a:1')).toEqual([1, 0, 0]);
  expect(faultsOf('a:0', 'b:0', 'c:0', 'b:0', 'a:1')).toEqual([0, 1, 0]);
  expect(faultsOf('b:0', 'a:0', 'c:0', 'a:1')).toEqual([0, 0, 1]);
});

test('the audit counts each kind of fault in jobs, and allows a rerun only after a kill', () => {
  const key = 'a:0';
  const faultsOf = (steps, ...states) => {
    const entries = [{ is: 'added', key, plan: 'plain' }, ...steps];
    const { jobs } = audit({ entries, arrived: [], stored: states.map((state) => ({ key, state })) });
    return [jobs.lost, jobs.repeated, jobs.misplaced];
  };
  const cutShort = (at) => [
    { is: 'started', key, at },
    { is: 'finished', key },
  ];
  const whole = (at) => [...cutShort(at), { is: 'outlived', key, startedAt: at }];
  expect(faultsOf([...cutShort(1), ...whole(2)])).toEqual([0, 0, 0]);
  expect(faultsOf([{ is: 'started', key, at: 1 }])).toEqual([1, 0, 0]);
  expect(faultsOf([...whole(1), ...whole(2)])).toEqual([0, 1, 0]);
  expect(faultsOf(whole(1), 'delayed')).toEqual([0, 0, 1]);
  expect(faultsOf([], 'dead')).toEqual([0, 0, 1]);
  expect(isClean(audit({ entries: [], arrived: [], stored: [] }))).toBe(false);
});

const step = (number, startedAt, at, group = 'g') => [
  { is: 'startedStep', group, number, at: startedAt },
  { is: 'endedStep', group, number, startedAt, at, isDone: true },
];
const tick = (id, atMs, name = 'secondly') => ({ is: 'tick', name, id, atMs });
const metKey = (at, soleId) => ({ is: 'metKey', key: 'k', at, soleId });

test.each([
  ['out of order', [...step(0, 1, 3), ...step(1, 2, 4)]],
  ['steps lost', [{ is: 'addedStep', group: 'g', number: 0 }]],
  ['over maxConcurrency', [...'abcde'].flatMap((group) => step(0, 1, 2, group))],
  ['keys lost', [metKey(1), { is: 'addedKey', key: 'k', at: 2 }]],
  ['keys doubled', [metKey(1, 'x'), metKey(2, 'x'), metKey(3, 'y')]],
  ['cancels undone', [{ is: 'cancelled', id: 'x', at: 2 }, ...[1, 3].map((at) => ({ is: 'metJob', id: 'x', at }))]],
  ['runs past attempts', [{ is: 'ranPastAttempts' }]],
  ['wrong backoffs', [5e7, 1000].map((waitMs) => ({ is: 'backedOff', waitMs }))],
  ['ticks doubled', [tick('x', 1000), tick('x', 1000), tick('y', 1900), tick('z', 2000)]],
  ['schedules out of step', [1000, 2500].map((nextAt) => ({ is: 'listed', name: 'secondly', nextAt }))],
  ['ticks after unschedule', [tick('x', 1, 'a'), { is: 'unscheduled', name: 'a', atMs: 2 }, tick('y', 3, 'a')]],
])('the audit of features counts one of %s', (fault, entries) => {
  expect(auditFeatures(entries).faults).toEqual({ ...auditFeatures([]).faults, [fault]: 1 });
});

test('the audit of features fails a run in which nothing happened', () => {
  expect(auditFeatures([]).faults).toMatchObject({ 'never exercised': EXERCISES.length, 'schedules stopped': 2 });
});
