/** Schedules that every thread declares tick once, in step and to the end. One that is removed stops. */
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Job } from 'spillway';
import { DAY_MS, type Feature, type Journal, PATIENT, repeatCountOf, type Thread, uniqueName } from './feature.js';

const [LASTING, BRIEF] = ['ticks', 'brief-ticks'];
const BRIEF_MS = 20;
const POLL_MS = 50;
/** It is 5 h 45 min ahead all year, so no run meets a change of the clocks. */
const timezone = 'Asia/Kathmandu';
/** Each ticks `phaseMs` into every `periodMs` since 1970. The phase of `everyMs` is set by its first declaration. */
const SCHEDULES = [
  { name: 'interval', when: { everyMs: 200 }, periodMs: 200 },
  { name: 'nightly', when: { cron: '45 6 * * *', timezone }, periodMs: DAY_MS, phaseMs: 3_600_000 },
  { name: 'secondly', when: { cron: '* * * * * *', timezone }, periodMs: 1000, phaseMs: 0 },
];
const FREQUENT = SCHEDULES.filter(({ periodMs }) => periodMs < DAY_MS);

async function declareAndList({ store, note }: Thread): Promise<void> {
  const queue = store.queue<string>(LASTING);
  await Promise.all(SCHEDULES.map(({ name, when }) => queue.schedule(name, when, name)));
  const listed = await queue.schedules();
  assert.deepEqual(
    listed.map(({ nextAt, bytes, codec, ...declared }) => declared),
    SCHEDULES.map(({ name, when }) => ({ name, ...when, data: name, options: {} })),
  );
  for (const { name, nextAt } of listed) note({ is: 'listed', name, nextAt });
}

async function scheduleBriefly(thread: Thread): Promise<void> {
  const queue = thread.store.queue<string>(BRIEF);
  const name = uniqueName(thread);
  await queue.schedule(name, { everyMs: BRIEF_MS }, name);
  await sleep(thread.random(3 * BRIEF_MS));
  await queue.unschedule(name);
  thread.note({ is: 'unscheduled', name, atMs: Date.now() });
  assert.ok(!(await queue.schedules()).some((each) => each.name === name), 'A schedule outlived unschedule.');
}

/** Those of killed threads would tick for ever. */
async function removeBriefSchedules({ store }: Thread): Promise<void> {
  const queue = store.queue(BRIEF);
  await Promise.all((await queue.schedules()).map(({ name }) => queue.unschedule(name)));
}

function auditLasting(journal: Journal, { name, periodMs, phaseMs }: (typeof SCHEDULES)[number]) {
  const phases = journal('listed').flatMap((entry) => (entry.name === name ? [entry.nextAt % periodMs] : []));
  const phase = phaseMs ?? phases[0];
  // A tick that runs again after a kill has the same id.
  const ticks = new Map(journal('tick').flatMap((tick) => (tick.name === name ? [[tick.id, tick.atMs] as const] : [])));
  // However late a tick is, the next is not due before the next period.
  const periods = [...ticks.values()].map((atMs) => Math.floor((atMs - phase) / periodMs));
  return { doubled: repeatCountOf(periods), outOfStep: phases.filter((each) => each !== phase).length };
}

export const schedules: Feature = {
  start(thread) {
    const { store, note, watch } = thread;
    const noteTick = ({ id, data, enqueuedAt }: Job<string>): void =>
      note({ is: 'tick', name: data, id, atMs: enqueuedAt });
    for (const name of [LASTING, BRIEF]) store.queue<string>(name).consume(noteTick, PATIENT);
    watch('declarations', () => Promise.all([declareAndList(thread), removeBriefSchedules(thread)]));
  },
  exercises: { unschedules: { weight: 1, run: scheduleBriefly } },
  async drain({ store, note }, signal) {
    const queue = store.queue(LASTING);
    const atMs = Date.now();
    note({ is: 'awaitedTicks', atMs });
    for (const { name, periodMs } of FREQUENT) {
      const hasTicked = async (): Promise<boolean> =>
        (await queue.schedules()).some((each) => each.name === name && each.nextAt > atMs + periodMs);
      while (!(await hasTicked())) await sleep(POLL_MS, undefined, { signal });
    }
    for (const name of [LASTING, BRIEF]) await store.queue(name).onEmpty({ signal });
  },
  audit(journal) {
    const ticks = journal('tick');
    const lasting = SCHEDULES.map((schedule) => auditLasting(journal, schedule));
    const endMs = journal('awaitedTicks')[0]?.atMs ?? Infinity;
    const stopped = FREQUENT.filter(({ name }) => !ticks.some((tick) => tick.name === name && tick.atMs >= endMs));
    const removedAtMs = new Map(journal('unscheduled').map(({ name, atMs }) => [name, atMs]));
    return {
      'ticks doubled': lasting.reduce((sum, { doubled }) => sum + doubled, 0),
      'schedules out of step': lasting.reduce((sum, { outOfStep }) => sum + outOfStep, 0),
      'schedules stopped': stopped.length,
      'ticks after unschedule': ticks.filter(({ name, atMs }) => atMs > (removedAtMs.get(name) ?? atMs)).length,
    };
  },
};
