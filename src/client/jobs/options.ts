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
import type { Handle } from '../handle.js';
import { attempts, DURATION_MAX_MS, keepResultsMs } from '../push-options.js';

/**
 * The wait before the next run, given the attempt that has just failed (1 for the first run). `jitter`, from 0 to 1, is
 * the share of the wait that is random. `type` and `delayMs` may be left out with it, for the default backoff.
 */
export type Backoff =
  | { type: 'fixed' | 'exponential'; delayMs: number; jitter?: number }
  | { type?: undefined; delayMs?: undefined; jitter: number }
  | ((attempt: number, error: unknown) => number);

export interface PullOptions {
  /** How often a job may run, the first run included. Default 3. */
  attempts?: number;
  /** Default: exponential from one second. */
  backoff?: Backoff;
  /** A run that takes longer has failed, and its `signal` is aborted. */
  timeoutMs?: number;
  /** How many jobs may start per second, over all of the queue's consumers. */
  maxPerSecond?: number;
  /** How many jobs may run at once, over all of the queue's consumers. */
  maxConcurrency?: number;
  /** How long a completed job stays available to `result` and `get`. Default 0: only if its push asked. */
  keepResultsMs?: number;
}

export interface ConsumeOptions extends PullOptions {
  /** How many handlers run at once. Default 1. */
  concurrency?: number;
}

export interface ConsumeBatchOptions extends ConsumeOptions {
  /** The most jobs that one handler gets. Default 100. */
  batchSize?: number;
  /** How long a job may wait for its batch to fill. Default 0: a handler gets what there is. */
  lingerMs?: number;
}

/** The queue that a consumer takes its jobs from. */
export interface JobSource {
  readonly handle: Handle;
  readonly queue: string;
  /** For what a handler returned, if that is to be kept. */
  encodeValue(value: unknown): Uint8Array | undefined;
}

export interface JobSettings extends JobSource, ConsumerSettings {}

/** A consumer's options, with the defaults filled in. */
export interface ConsumerSettings {
  /** Its caller decides how many jobs it holds. */
  readonly isPull: boolean;
  readonly attempts: number;
  readonly timeoutMs: number | undefined;
  readonly maxPerSecond: number;
  readonly maxConcurrency: number;
  readonly keepResultsMs: number;
  readonly lingerMs: number;
  backoffMs(attempt: number, error: unknown): number;
}

/** Most service managers kill a process 30 s after they ask it to stop. */
export const CLOSE_TIMEOUT_MS = 20_000;
export const SLOTS_MAX = 10_000;
export const retryDelay: Rule = number(0, DURATION_MAX_MS);
export const PULL_RULES = {
  attempts,
  backoff: either(object, callable),
  timeoutMs: number(1, TIMER_MAX_MS),
  maxPerSecond: rate,
  maxConcurrency: integer(1),
  keepResultsMs,
};
export const CONSUME_RULES = { concurrency: integer(1, SLOTS_MAX), ...PULL_RULES };
export const BATCH_RULES = { batchSize: integer(1, SLOTS_MAX), lingerMs: number(0, TIMER_MAX_MS), ...CONSUME_RULES };

const FIRST_BACKOFF_MS = 1000;
const DAY_MS = 86_400_000;

export function defaultBackoffMs(attempt: number): number {
  return doubled(FIRST_BACKOFF_MS, attempt, DAY_MS);
}

export function consumerSettings(
  call: string,
  options: ConsumeBatchOptions,
  rules: Record<string, Rule>,
): ConsumerSettings {
  checkOptions(call, options, rules);
  const { attempts = 3, backoff = defaultBackoffMs, timeoutMs, keepResultsMs = 0, lingerMs = 0 } = options;
  const { maxPerSecond = Infinity, maxConcurrency = Infinity } = options;
  const backoffMs = typeof backoff === 'function' ? backoff : backoffOf(`${call}: backoff`, backoff);
  const isPull = call === 'pull';
  return { isPull, attempts, timeoutMs, maxPerSecond, maxConcurrency, keepResultsMs, lingerMs, backoffMs };
}

function backoffOf(call: string, backoff: Exclude<Backoff, (...args: never) => unknown>): JobSettings['backoffMs'] {
  const isDefault = backoff.jitter !== undefined && backoff.type === undefined && backoff.delayMs === undefined;
  const full = isDefault ? { ...backoff, type: 'exponential', delayMs: FIRST_BACKOFF_MS } : backoff;
  checkOptions(call, full, {
    type: required(oneOf('fixed', 'exponential')),
    delayMs: required(retryDelay),
    jitter: number(0, 1),
  });
  const { type, delayMs = 0, jitter = 0 } = full;
  return (attempt) =>
    doubled(delayMs, type === 'fixed' ? 1 : attempt, Math.max(DAY_MS, delayMs)) * (1 - jitter * Math.random());
}
