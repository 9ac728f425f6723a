import type { Message, When } from '../../base/message.js';
import { checkOptions, checkValue, integer, invalidOption, object, rule } from '../../base/options.js';
import { Region } from '../../base/region.js';
import type { Reply } from '../../ipc/calls.js';
import { dueAt, expiresAt, type Kind, newRecord, parseLabelsAt } from '../../ring/envelope.js';
import type { Handle } from '../handle.js';
import { toStoredMessage } from '../messages.js';
import { sizesOf } from '../push/records.js';
import { DURATION_MAX_MS, key, type PushOptions, toExtras } from '../push-options.js';

/** `delayMs`, `ttlMs` and `dedupeMs` count from each tick. */
export type ScheduleOptions = Omit<PushOptions, 'runAt' | 'children'>;

/** It has either `cron` and `timezone`, or `everyMs`. */
export interface Schedule<T = unknown> extends Pick<Message<T>, 'data' | 'bytes' | 'codec'> {
  readonly name: string;
  readonly cron?: string;
  readonly timezone?: string;
  readonly everyMs?: number;
  /** In milliseconds since 1970. It is in the past while a tick waits for room. */
  readonly nextAt: number;
  readonly options: ScheduleOptions;
}

function isTimeZone(timeZone: unknown): boolean {
  try {
    return typeof timeZone === 'string' && !!new Intl.DateTimeFormat('en', { timeZone });
  } catch {
    return false;
  }
}

const WHEN_RULES = {
  // croner would read a text with a colon as a date.
  cron: rule(
    "a cron expression such as '30 2 * * *'",
    (value) => typeof value === 'string' && /^[^:]{1,1000}$/.test(value) && value.trim() !== '',
  ),
  timezone: rule("an IANA time zone such as 'Europe/Berlin'", isTimeZone),
  everyMs: integer(1, DURATION_MAX_MS),
};

/** The request that stores a schedule. Throws for whatever can be found wrong without the engine. */
export function scheduleOf(
  name: string,
  when: When,
  kind: Kind,
  body: string | Uint8Array,
  options: ScheduleOptions,
  maxMessageBytes: number,
): { name: string; when: When; template: Uint8Array } {
  checkValue('schedule', 'name', name, key);
  checkValue('schedule', 'when', when, object);
  const { cron, timezone, everyMs } = when as Partial<Schedule>;
  if ((cron === undefined) === (everyMs === undefined) || (everyMs !== undefined && timezone !== undefined)) {
    throw invalidOption('schedule: when must be either { cron, timezone } or { everyMs }.');
  }
  checkOptions('schedule', when, WHEN_RULES);
  if ((options as PushOptions | null)?.runAt !== undefined) {
    throw invalidOption('schedule: runAt does not go with a schedule. To run after each tick, use delayMs.');
  }
  // The engine sets `tickAt` at each tick. The largest number here reserves room for any.
  const extras = toExtras(options, 0, 'schedule', { name, tickAt: Number.MAX_SAFE_INTEGER });
  sizesOf({ kinds: [kind], bodies: [body], extras: [extras], nowMs: 0 }, maxMessageBytes);
  const template = newRecord(0, 0, kind, extras, body).bytes;
  return {
    name,
    when: cron === undefined ? { everyMs: everyMs as number } : { cron, timezone: timezone ?? 'UTC' },
    template,
  };
}

export async function listSchedules<T>(handle: Handle, queue: string): Promise<Schedule<T>[]> {
  const schedules: Schedule<T>[] = [];
  for (let from: number | undefined = 0; from !== undefined; ) {
    const page: Reply<'schedules'> = await handle.call('schedules', { queue, from });
    for (const { name, when, nextAt, template } of page.schedules) {
      const region = Region.of(template);
      const { data, bytes, codec, priority } = toStoredMessage<T>(region, 0, 'waiting');
      const { maxAttempts: attempts, schedule: _, ...labels } = parseLabelsAt(region, 0);
      const numbers = Object.entries({ priority, attempts, delayMs: dueAt(region, 0), ttlMs: expiresAt(region, 0) });
      const options = { ...labels, ...Object.fromEntries(numbers.filter(([, value]) => value && value < Infinity)) };
      schedules.push({ name, ...when, nextAt, data, bytes, codec, options });
    }
    from = page.next;
  }
  return schedules.sort((left, right) => (left.name < right.name ? -1 : 1));
}
