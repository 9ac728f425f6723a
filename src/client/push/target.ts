import type { Kind } from '../../ring/envelope.js';
import type { Refusal } from '../../ring/producer.js';
import type { LimitedQueue } from './limiter.js';

/** What a push needs of each queue that it goes to: see declared-queue.ts. */
export interface TargetQueue extends LimitedQueue {
  check(value: unknown): void;
  declare(maxWaitMs: number): Refusal | undefined;
}

/** A queue, with the codec that a push to it uses. */
export type Target = Readonly<{ queue: TargetQueue; kind: Kind }>;
