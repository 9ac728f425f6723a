import {
  callable,
  checkOptions,
  checkValue,
  integer,
  invalidOption,
  number,
  object,
  rate,
  TIMER_MAX_MS,
} from '../../base/options.js';
import type { Destination } from '../../destinations/contract.js';
import { attempts } from '../push-options.js';

export interface ForwardOptions {
  /** How often a message that steps aside is tried before it becomes a dead letter, unless its push says. Default 30. */
  attempts?: number;
  /** A batch ends before its stored bodies pass this: from 1 KiB to 8 MiB, by default 1 MiB. A larger message goes alone. */
  batchBytes?: number;
  /** The most messages in one `send`. Default: the destination's choice, else 1,000. */
  batchSize?: number;
  /** Where the ramp after an outage starts; it doubles each second. Default 2,000; `Infinity` for no ramp. */
  initialPerSecond?: number;
  /** How long a message may wait for its batch to fill. Default 0. */
  lingerMs?: number;
  /** A hard cap for the whole folder. Any second may exceed it by one burst, a twentieth of it. */
  maxPerSecond?: number;
  /** Holds back whatever would make the remote queue longer than this. */
  maxRemoteDepth?: number;
  /**
   * How long one `send` may take before it counts as unreachable. Default 30,000. Batches are sized to fit, and one that
   * cannot be made smaller gets longer.
   */
  timeoutMs?: number;
}

/** With the defaults filled in, except that of `batchBytes`, which is the engine's for every reader. */
export type ForwardSettings = Required<Omit<ForwardOptions, 'batchBytes'>> & Pick<ForwardOptions, 'batchBytes'>;

const batchSize = integer(1, 100_000);

export function forwardSettings<T>(destination: Destination<T>, options: ForwardOptions): ForwardSettings {
  checkValue('forward', 'destination', destination, object);
  checkValue('forward', 'destination.send', destination.send, callable);
  checkValue('forward', 'destination.batchSize', destination.batchSize ?? 1, batchSize);
  checkOptions('forward', options, {
    attempts,
    batchBytes: integer(2 ** 10, 2 ** 23),
    batchSize,
    initialPerSecond: rate,
    lingerMs: number(0, TIMER_MAX_MS),
    maxPerSecond: rate,
    maxRemoteDepth: integer(1),
    timeoutMs: number(1, TIMER_MAX_MS),
  });
  if (options.maxRemoteDepth !== undefined && !destination.depth) {
    throw invalidOption('forward: maxRemoteDepth needs a destination that can tell its depth, and this one cannot.');
  }
  return {
    attempts: options.attempts ?? 30,
    batchBytes: options.batchBytes,
    batchSize: options.batchSize ?? destination.batchSize ?? 1000,
    initialPerSecond: options.initialPerSecond ?? 2000,
    lingerMs: options.lingerMs ?? 0,
    maxPerSecond: options.maxPerSecond ?? Infinity,
    maxRemoteDepth: options.maxRemoteDepth ?? Infinity,
    timeoutMs: options.timeoutMs ?? 30_000,
  };
}
