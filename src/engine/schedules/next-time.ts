import { createRequire } from 'node:module';
import type * as Croner from 'croner';
import type { When } from '../../base/message.js';

/** The first tick after `nowMs`, if there is one. `everyMs` keeps in step with `lastAt`. Throws for a bad `when`. */
export function nextTimeOf(when: When, lastAt: number, nowMs: number): number | undefined {
  if ('everyMs' in when) return lastAt + (Math.floor((nowMs - lastAt) / when.everyMs) + 1) * when.everyMs;
  return parseCron(when.cron, when.timezone).nextRun(new Date(nowMs))?.getTime();
}

/**
 * When the clocks change, a skipped time ticks at the change and a repeated one ticks once, unless the pattern has every
 * hour. Croner does that only for times that are written without `*` and `/`, so it is given them as plain lists.
 */
function parseCron(cron: string, timezone: string | undefined): Croner.Cron {
  // Loaded only now: with the time zones that it draws in, it would slow every engine's start.
  const require = createRequire(import.meta.url);
  const { Cron, CronPattern }: typeof Croner = require('croner');
  const options = { timezone, sloppyRanges: true }; // Allows `5/15`, as Quartz and BullMQ do.
  const { pattern, second, minute, hour } = new CronPattern(cron, timezone, options);
  if (hour.every(Boolean)) return new Cron(cron, options);
  const fields = pattern.trim().split(/\s+/);
  const times = [second, minute, hour].map((isOn) => [...isOn.keys()].filter((value) => isOn[value]).join());
  const dates = fields.slice(fields.length === 5 ? 2 : 3);
  return new Cron([...times, ...dates].join(' '), { ...options, fixedTimeRule: 'no-wildcard' });
}

/** Keeps a stored next time, unless it lies beyond the tick after next: then the clock was far ahead when it was stored. */
export function keptOrNextTimeOf(when: When, keptAt: number | undefined, nowMs: number): number | undefined {
  const nextAt = nextTimeOf(when, nowMs, nowMs);
  if (keptAt === undefined || nextAt === undefined || keptAt <= nextAt) return keptAt ?? nextAt;
  return keptAt <= (nextTimeOf(when, nextAt, nextAt) ?? nextAt) ? keptAt : nextAt;
}
