/** What a distributed queue cannot do, and says so at the call. */
import { SpillwayError } from '../../../base/errors.js';
import { invalidOption } from '../../../base/options.js';

const NO_BATCHES = 'BullMQ hands each worker one job at a time. Use consume.';

const CALLS = {
  bury: 'BullMQ cannot fail a job that has not started. Use cancel.',
  consumeBatch: NO_BATCHES,
  forward: 'It is forwarded to BullMQ already.',
  history: "BullMQ keeps none. Listen to a consumer's events.",
  'job.push':
    'BullMQ cannot add a job in one step with completing another. Use children, or a push with a dedupeKey and dedupeMs.',
  pull: NO_BATCHES,
  pushEncoded: "BullMQ's jobs are JSON values. Use pushMany.",
  remove: "Use purge, or BullMQ's obliterate.",
};

export type RefusedCall = keyof typeof CALLS;

/** For each kind of job, the options that BullMQ cannot keep, and why. */
export type RefusedOptions = Readonly<Record<string, string>>;

export const IN_A_PUSH: RefusedOptions = { group: "BullMQ cannot keep a group's order." };

export const IN_A_FAMILY: RefusedOptions = {
  ...IN_A_PUSH,
  dedupeKey: 'BullMQ has no keys for a parent or a child.',
};

export const IN_A_SCHEDULE: RefusedOptions = {
  ...IN_A_PUSH,
  children: "BullMQ's schedules push single jobs.",
  dedupeKey: "BullMQ's schedules have no keys. Their ticks do not pile up without one.",
  delayMs: "BullMQ's schedules cannot delay a tick. Move the schedule.",
};

export function refusal(call: RefusedCall): SpillwayError {
  return new SpillwayError('ERR_QUEUE_MODE', `${call} is not available on a distributed queue. ${CALLS[call]}`);
}

export function refuseOptions(call: string, options: object | undefined, refused: RefusedOptions): void {
  for (const name in refused) {
    if ((options as Record<string, unknown> | undefined)?.[name] === undefined) continue;
    throw invalidOption(`${call}: ${name} is not available on a distributed queue. ${refused[name]}`);
  }
}
