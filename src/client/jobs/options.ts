import { doubled } from '../../base/backoff.js';
import {
  callable,
  checkOptions,
  either,
  integer,
  number,
  object,
  oneOf,
  type Rule,
  rate,
  required,
  TIMER_MAX_MS,
} from '../../base/options.js';
import { DURATION_MAX_MS } from '../push-options.js';

/** The wait before the next run, given the attempt that has just failed (1 for the first run). */
export type Backoff =
  { type: 'fixed' | 'exponential'; delayMs: number } | ((attempt: number, error: unknown) => number);

export interface PullOptions {
  /** How often a job may run, the first run included. Default 3. */
  attempts?: number;
  /** Default: exponential from one second. */
  backoff?: Backoff;
  /** A run that takes longer has failed, and its `signal` is aborted. */
  timeoutMs?: number;
  /** How many jobs may start per second, over all of the queue's consumers. */
  maxPerSecond?: number;
}

export interface ConsumeOptions extends PullOptions {
  /** How many handlers run at once. Default 1. */
  concurrency?: number;
}

export interface ConsumeBatchOptions extends ConsumeOptions {
  /** The most jobs that one handler gets. It gets what there is, without waiting for more. Default 100. */
  batchSize?: number;
}

export interface JobSettings {
  readonly attempts: number;
  readonly timeoutMs: number | undefined;
  readonly maxPerSecond: number;
  backoffMs(attempt: number, error: unknown): number;
}

/** Most service managers kill a process 30 s after they ask it to stop. */
export const CLOSE_TIMEOUT_MS = 20_000;
export const SLOTS_MAX = 10_000;
export const retryDelay: Rule = number(0, DURATION_MAX_MS);
export const PULL_RULES = {
  attempts: integer(1, 2 ** 31 - 1),
  backoff: either(object, callable),
  timeoutMs: number(1, TIMER_MAX_MS),
  maxPerSecond: rate,
};
export const CONSUME_RULES = { concurrency: integer(1, SLOTS_MAX), ...PULL_RULES };
export const BATCH_RULES = { batchSize: integer(1, SLOTS_MAX), ...CONSUME_RULES };

const DAY_MS = 86_400_000;

export function defaultBackoffMs(attempt: number): number {
  return doubled(1000, attempt, DAY_MS);
}

export function jobSettings(call: string, options: PullOptions, rules: Record<string, Rule>): JobSettings {
  checkOptions(call, options, rules);
  const { attempts = 3, backoff = defaultBackoffMs, timeoutMs, maxPerSecond = Infinity } = options;
  if (typeof backoff === 'function') return { attempts, timeoutMs, maxPerSecond, backoffMs: backoff };
  checkOptions(`${call}: backoff`, backoff, {
    type: required(oneOf('fixed', 'exponential')),
    delayMs: required(retryDelay),
  });
  const { type, delayMs } = backoff;
  const backoffMs = (attempt: number): number =>
    doubled(delayMs, type === 'fixed' ? 1 : attempt, Math.max(DAY_MS, delayMs));
  return { attempts, timeoutMs, maxPerSecond, backoffMs };
}
