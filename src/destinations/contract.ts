/**
 * What a destination is: it sends a batch and says what kind of failure it met.
 * Pacing, retries, deadlines and dead letters belong to the forwarder.
 */
import { type ErrorCode, SpillwayError } from '../base/errors.js';
import type { Message } from '../base/message.js';

const REFUSED = 'The destination refused the message.';

export interface RetryLaterOptions {
  /** At least 50. By default a second, doubled with each attempt that the message has used, up to an hour. */
  delayMs?: number | undefined;
  /**
   * Why. Its text shows as the forwarder's `lastError` and in the queue's history. An `UnreachableError` or a
   * `BlockedError` also shows as `down` or `blocked` once nothing has been delivered for two seconds. The delay is at
   * least its `retryAfterMs`.
   */
  error?: unknown;
}

export interface SendContext {
  /** Aborted at the deadline and on close. Drop the connection then, and settle at once. */
  readonly signal: AbortSignal;
  /**
   * Names this batch. With `onceOnly`, a batch that may have arrived keeps its name, also after a crash. `epoch` is
   * random (hex digits). Within an epoch numbers rise, with gaps, and a batch is sent only after every lower one was
   * confirmed or withdrawn unsent.
   */
  readonly batch: Readonly<{ epoch: string; number: number }>;
  /** With `onceOnly`: an earlier try of this batch may have arrived, so none of it can step aside. */
  readonly inDoubt: boolean;
  /** Other messages were waiting behind this batch when it was taken. */
  readonly more: boolean;
  /** These are delivered, whatever happens to the rest. A `send` that then fails has made progress, and is no outage. */
  confirm(ids: readonly string[]): void;
  /**
   * These were not delivered. They leave the batch to wait as delayed messages, and the queue goes on. One that has
   * used its attempts becomes a dead letter instead. Resolves once that is stored, which a once-only destination must
   * await before it applies the rest. Throws if `inDoubt`. With `onceOnly` it rejects if this send has been given up
   * meanwhile; apply nothing then.
   */
  retryLater(ids: readonly string[], options?: RetryLaterOptions): Promise<void>;
  /** The broker has told us to wait. Shows the forwarder as blocked and suspends the deadline until `unblocked`. */
  blocked(reason: string): void;
  unblocked(): void;
}

export interface Destination<T = unknown> {
  /**
   * Resolves once the broker has confirmed every message that has not stepped aside. One call runs at a time, unless
   * one ignores its signal for so long that it is taken for lost.
   * Throw `RejectedError`, `BlockedError` or `UnreachableError`; anything else counts as unreachable.
   */
  send(messages: readonly Message<T>[], context: SendContext): Promise<void>;
  /**
   * A hint, given while the broker works on a batch, that this array will probably be the next one sent. Work done here
   * overlaps the broker's. It must send nothing, and what it throws is ignored.
   */
  prepare?(messages: readonly Message<T>[]): void;
  /** How many messages wait at the broker. Needed for `maxRemoteDepth`. Fails like `send`. */
  depth?(context: Pick<SendContext, 'signal'>): Promise<number>;
  /** Called when the forwarder closes. Must not wait for the broker. */
  close?(): void | Promise<void>;
  /**
   * `send` applies a batch wholly or not at all, and skips a `context.batch` that it has applied. The forwarder then
   * keeps a batch of unknown outcome as it is, safe from expiry and purge, until it is confirmed.
   */
  readonly onceOnly?: boolean;
  /** The broker does the delaying: hand over delayed messages at once. */
  readonly sendEarly?: boolean;
  /** @internal The broker keeps keys as the store would, so they are no reason to hold delayed messages back. */
  readonly keepsKeys?: boolean;
  /** The default for the forwarder's `batchSize`. */
  readonly batchSize?: number;
}

export interface SendErrorOptions extends ErrorOptions {
  /** Ids that the broker confirmed before the failure. They are not sent again. */
  delivered?: readonly string[];
  /** It is certain that this call stored nothing at the broker, now or later. Matters for `onceOnly`. */
  nothingSent?: boolean;
}

export interface UnreachableErrorOptions extends SendErrorOptions {
  /** The broker said when to come back. Nothing is sent until then, for an hour at most. */
  retryAfterMs?: number | undefined;
}

export abstract class SendError extends SpillwayError {
  readonly delivered: readonly string[];
  readonly nothingSent: boolean;

  protected constructor(code: ErrorCode, message: string, options: SendErrorOptions = {}) {
    super(code, message, options);
    this.delivered = options.delivered ?? [];
    this.nothingSent = options.nothingSent ?? false;
  }
}

/** The broker cannot be reached or is busy. Everything is kept and tried again. */
export class UnreachableError extends SendError {
  override name = 'UnreachableError';
  readonly retryAfterMs: number | undefined;

  constructor(message: string, options?: UnreachableErrorOptions) {
    super('ERR_UNREACHABLE', message, options);
    this.retryAfterMs = options?.retryAfterMs;
  }
}

/** How long the broker has asked us to wait, if the error says so. */
export function retryAfterMsOf(error: unknown): number | undefined {
  const retryAfterMs = (error as UnreachableError | undefined)?.retryAfterMs;
  return typeof retryAfterMs === 'number' && retryAfterMs > 0 ? retryAfterMs : undefined;
}

/** The broker answers, but someone must act: a password, a key of the wrong type. Everything is kept and tried again. */
export class BlockedError extends SendError {
  override name = 'BlockedError';

  constructor(message: string, options?: SendErrorOptions) {
    super('ERR_BLOCKED', message, options);
  }
}

/**
 * The messages named by `ids` can never be sent, and become dead letters. The others are sent again, except those in
 * `delivered`. After five in a row with nothing delivered, the setup is suspected and the rest are kept. With no ids,
 * the forwarder finds the culprit by sending ever smaller parts of the batch; an `onceOnly` destination must name them.
 */
export class RejectedError extends SendError {
  override name = 'RejectedError';
  readonly ids: readonly string[];
  readonly reasons: ReadonlyMap<string, string> | undefined;

  /** `reason` is one for all, or one for each id. */
  constructor(
    ids: readonly string[],
    reason: string | ReadonlyMap<string, string> = REFUSED,
    options?: SendErrorOptions,
  ) {
    super('ERR_REJECTED', typeof reason === 'string' ? reason : (reason.get(ids[0]) ?? REFUSED), options);
    this.ids = ids;
    this.reasons = typeof reason === 'string' ? undefined : reason;
  }
}
