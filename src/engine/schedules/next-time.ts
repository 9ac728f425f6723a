import { createRequire } from 'node:module';
import type * as Croner from 'croner';
import type { When } from '../../base/message.js';

/** The first tick after `nowMs`, if there is one. `everyMs` keeps in step with `lastAt`. Throws for a bad `when`. */
export function nextTimeOf(when: When, lastAt: number, nowMs: number): number | undefined {
  if ('everyMs' in when) return lastAt + (Math.floor((nowMs - lastAt) / when.everyMs) + 1) * when.everyMs;
  // Loaded only now: with the time zones that it draws in, it would slow every engine's start.
  const require = createRequire(import.meta.url);
  const { Cron }: typeof Croner = require('croner');
  return new Cron(when.cron, { timezone: when.timezone }).nextRun(new Date(nowMs))?.getTime();
}

/** A `keptAt` beyond the tick after next comes from a clock that was far ahead, and has been put right. */
export function keptOrNextTimeOf(when: When, keptAt: number | undefined, nowMs: number): number | undefined {
  const nextAt = nextTimeOf(when, nowMs, nowMs);
  if (keptAt === undefined || nextAt === undefined || keptAt <= nextAt) return keptAt ?? nextAt;
  return keptAt <= (nextTimeOf(when, nextAt, nextAt) ?? nextAt) ? keptAt : nextAt;
}
