/** Messages that arrive at random, at the rate of an ordinary service. */
import { createHash } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { listOf, sms } from './messages.js';

/** Messages `first` to `first + count - 1`. */
export interface Stretch {
  first: number;
  count: number;
  perSecond: number;
}

export interface Push {
  index: number;
  pushedAt: number;
  callMs: number;
}

/** Pushes the messages of a stretch as they come due, and resolves when its time is over. */
export type Trickle = (stretch: Stretch) => Promise<Push[]>;

/** Unlike `performance.now()`, it reads the same in every process. */
export const machineMs = (): number => Number(process.hrtime.bigint()) / 1e6;

const lengthMs = ({ count, perSecond }: Stretch): number => (count * 1000) / perSecond;

/** From the stretch's start. Each moment is the hash of a number, so every contender and every run gets the same. */
export function dueTimesMs(stretch: Stretch): number[] {
  const fraction = (seed: number): number => createHash('sha256').update(`${seed}`).digest().readUInt32BE() / 2 ** 32;
  return listOf(stretch.count, (at) => fraction(stretch.first + at) * lengthMs(stretch)).sort((a, b) => a - b);
}

/**
 * Works out the stretches' times at once, so that this is not counted as a contender's CPU. Several processes share a
 * stretch by each taking every `pusherCount`th message.
 */
export function trickleInto(
  put: (value: unknown, index: number) => unknown,
  stretches: readonly Stretch[],
  { pusher, pusherCount } = { pusher: 0, pusherCount: 1 },
): Trickle {
  const times = new Map(stretches.map((stretch) => [stretch.first, dueTimesMs(stretch)]));
  return async (stretch) => {
    const dueMs = times.get(stretch.first) as number[];
    const pushes: Push[] = [];
    const startedAt = performance.now();
    const leftUntil = (ms: number): number => startedAt + ms - performance.now();
    for (let at = pusher; at < stretch.count; at += pusherCount) {
      if (leftUntil(dueMs[at]) > 0) await sleep(leftUntil(dueMs[at]));
      const index = stretch.first + at;
      const value = sms(index);
      const pushedAt = machineMs();
      const before = performance.now();
      put(value, index);
      const callMs = performance.now() - before;
      pushes.push({ index, pushedAt, callMs });
    }
    await sleep(Math.max(0, leftUntil(lengthMs(stretch))));
    return pushes;
  };
}
