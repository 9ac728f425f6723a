/** One queue's schedules, with no cron library: each `when` is written out as a period and a phase. */
import assert from 'node:assert/strict';
import { scheduleOf } from '../../dist/client/jobs/schedules.js';
import { Kind } from '../../dist/ring/envelope.js';
import { readMessages } from './rig.js';

export const TICKS = 'ticks';
const DAY_MS = 86_400_000;
const daily = (timezone, time) => ({
  when: { cron: '25 43 3 * * *', timezone },
  periodMs: DAY_MS,
  phaseAt: Date.parse(`2023-11-14T${time}Z`),
});

/** The rig's clock starts at 22:13:20 UTC, so the day's tick in India is 5 s away. None of these zones changes its clocks. */
export const TIMINGS = [
  { when: { everyMs: 700 }, periodMs: 700 },
  { when: { everyMs: 3000 }, periodMs: 3000 },
  { when: { cron: '*/2 * * * * *', timezone: 'UTC' }, periodMs: 2000, phaseAt: 0 },
  { when: { cron: '14 * * * *', timezone: 'UTC' }, periodMs: 3_600_000, phaseAt: 14 * 60_000 },
  daily('Asia/Kolkata', '22:13:25'),
  daily('Asia/Tokyo', '18:43:25'),
];

export class Ticks {
  count = 0;
  #schedules = new Map();
  #reached;

  constructor(reached) {
    this.#reached = reached;
  }

  /** The call that declares a schedule, or without `timing` removes it. */
  static callOf({ name, timing, value }) {
    const request = timing ? scheduleOf(name, timing.when, Kind.raw, value, {}, 100) : { name };
    return [timing ? 'schedule' : 'unschedule', { queue: TICKS, ...request }];
  }

  declare({ name, timing, value }, now) {
    const old = this.#schedules.get(name);
    if (!timing) return this.#schedules.delete(name);
    const { periodMs, phaseAt = now } = timing;
    const firstAt = phaseAt + (Math.floor((now - phaseAt) / periodMs) + 1) * periodMs;
    this.#schedules.set(name, { timing, value, nextAt: old?.timing === timing ? old.nextAt : firstAt });
    return null;
  }

  /** Ticks that were missed make one push. */
  advance(now) {
    for (const schedule of this.#schedules.values()) {
      if (schedule.nextAt > now) continue;
      const { when, periodMs } = schedule.timing;
      this.count++;
      this.#reached.add(`ticked in ${when.timezone ?? 'step'}`);
      while (schedule.nextAt <= now) schedule.nextAt += periodMs;
    }
  }

  /** Takes the engine's reply to `schedules`. */
  check({ schedules }) {
    const dataOf = (template) => readMessages({ records: [template] })[0].data;
    assert.deepEqual(
      schedules.map(({ name, when, nextAt, template }) => [name, when, nextAt, dataOf(template)]).sort(),
      [...this.#schedules].map(([name, { timing, nextAt, value }]) => [name, timing.when, nextAt, value]).sort(),
    );
  }
}
