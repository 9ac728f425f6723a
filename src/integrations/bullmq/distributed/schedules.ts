/** Schedules as BullMQ's job schedulers, which give one job for each tick however many machines declare them. */
import type { JobSchedulerJson, Queue } from 'bullmq';
import * as bullmq from 'bullmq';
import { wallMs } from '../../../base/clock.js';
import { messageOf } from '../../../base/errors.js';
import type { When } from '../../../base/message.js';
import { invalidOption } from '../../../base/options.js';
import { JSON_KIND } from '../../../client/codecs.js';
import { type Schedule, type ScheduleOptions, scheduleOf } from '../../../client/jobs/schedules.js';
import { bullNameOf, bullOptionsOf, labelsOfPush, storedLabelsOf } from './labels.js';
import type { Link } from './link.js';
import { IN_A_SCHEDULE, refuseOptions } from './refusals.js';

export async function declareSchedule(
  link: Link,
  declared: Readonly<{ name: string; when: When; json: string; options: ScheduleOptions }>,
  maxBytes: number,
): Promise<void> {
  const { name, json, options } = declared;
  refuseOptions('schedule', options, IN_A_SCHEDULE);
  const { when } = scheduleOf(name, declared.when, JSON_KIND, json, options, maxBytes);
  if (name.includes(':'))
    throw invalidOption(
      "schedule: a name with ':' is not available on a distributed queue. BullMQ puts it in job ids.",
    );
  const repeat = repeatOf(when);
  const labels = { ...labelsOfPush('schedule', options, 0), expiresAt: undefined, ttlMs: options.ttlMs };

  await link.call(async (queue) => {
    const old = await queue.getJobScheduler(name);
    const isSameTime =
      old && Number(old.every ?? 0) === (repeat.every ?? 0) && old.pattern === repeat.pattern && old.tz === repeat.tz;
    const isSameJob =
      old &&
      toSchedule(old).bytes.toString() === json &&
      JSON.stringify(storedLabelsOf(old?.template?.opts)) === JSON.stringify(labels);
    // Declaring it anew would drop a tick that is due and has not started, as it may be at each deploy.
    if (isSameTime && isSameJob && (await queue.getJob(tickIdOf(old)))) return;
    // BullMQ would tick at once.
    const startDate = isSameTime ? old.next : wallMs() + (repeat.every ?? 0);
    const times = repeat.every && startDate ? { ...repeat, startDate } : repeat;
    const jobOptions = { ...queue.jobsOpts, ...bullOptionsOf(labels) };
    // The Queue's own method would make `{}` of `null`.
    await (await queue.jobScheduler).upsertJobScheduler(
      name,
      times,
      bullNameOf(labels, queue),
      JSON.parse(json),
      jobOptions,
      { override: true },
    );
  });
}

export async function readSchedules<T>(queue: Queue): Promise<Schedule<T>[]> {
  return (await queue.getJobSchedulers()).map(toSchedule<T>).sort((left, right) => (left.name < right.name ? -1 : 1));
}

/** BullMQ holds each schedule's next tick as a job. */
export function tickIdOf({ key, next }: JobSchedulerJson): string {
  return `repeat:${key}:${next}`;
}

function repeatOf(when: When): { every?: number; pattern?: string; tz?: string } {
  if ('everyMs' in when) return { every: when.everyMs };
  const repeat = { pattern: when.cron, tz: when.timezone ?? 'UTC' };
  try {
    if (bullmq.defaultRepeatStrategy(wallMs(), repeat) === undefined) throw new Error('It never ticks.');
  } catch (error) {
    throw invalidOption(`schedule: BullMQ cannot use this cron expression. ${messageOf(error)}`);
  }
  return repeat;
}

function toSchedule<T>({ key, pattern, tz, every, next = 0, template }: JobSchedulerJson): Schedule<T> {
  const { name, headers, priority, maxAttempts: attempts, keepResultsMs, ttlMs } = storedLabelsOf(template?.opts) ?? {};
  const given = Object.entries({ name, headers, priority, attempts, keepResultsMs, ttlMs });
  const data = template?.data === undefined ? {} : template.data;
  return {
    name: key,
    ...(pattern ? { cron: pattern, ...(tz && { timezone: tz }) } : { everyMs: Number(every) }),
    nextAt: next,
    data,
    bytes: Buffer.from(JSON.stringify(data)),
    codec: 'json',
    options: Object.fromEntries(given.filter(([, value]) => value !== undefined)),
  };
}
