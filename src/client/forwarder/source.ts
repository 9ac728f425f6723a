import type { ForwarderState, Message } from '../../base/message.js';
import type { Request, Undelivered } from '../../ipc/calls.js';

export interface Batch<T> {
  readonly epoch: string;
  readonly number: number;
  /** Those not yet settled. */
  messages: readonly Message<T>[];
  /** Of its records, when it was taken. */
  readonly sizeBytes: number;
  /** It may have reached the destination already. */
  inDoubt: boolean;
  /** Some of it has been delivered since the last failure. */
  hasProgress: boolean;
  /** Why some of it has stepped aside; empty if no reason was given. */
  asideReason?: string;
  /** The code of the last error that some of it stepped aside for, unless that is known to be the message's own fault. */
  asideCode?: unknown;
  /** Why the last try failed, if that was a bug in the destination. */
  blame?: string | undefined;
  /** More were waiting when it was taken. */
  readonly more: boolean;
  /** The queue's dead letters since its last delivery, also those of earlier forwarders. */
  readonly buriedInARow: number;
}

/** Which batch the forwarder wants next. */
export type Fill = Readonly<
  Pick<Request<'takeBatch'>, 'count' | 'bodyBytes' | 'isRepeat' | 'except' | 'exceptEpochs'> &
    Required<Pick<Request<'takeBatch'>, 'lingerMs' | 'recordBytes'>>
>;

export type Status = Readonly<{ state: ForwarderState; lastError: string | null }>;

/** A queue as a forwarder sees it. Changes take effect in the order made, and survive a change of owner. */
export interface Source<T> {
  /** Resolves true once this is the queue's one forwarder, or false on `cancel`. */
  claim(): Promise<boolean>;
  /** The next batch after `holding`, once there is one; `undefined` on `cancel`. If `lazy`, it may take a moment longer. */
  take(fill: Fill, holding: readonly Batch<T>[], lazy: boolean): Promise<Batch<T> | undefined>;
  /** Ends a `claim` or `take` that is waiting. */
  cancel(): void;
  /** Removes some or all of a batch from the queue: as delivered, unless `undelivered` says otherwise. Never rejects. */
  settle(batch: Batch<T>, some?: readonly Message<T>[], undelivered?: Undelivered): Promise<unknown>;
  /** Some of the undelivered messages given to `settle` are not yet durable. */
  readonly isMoving: boolean;
  /** Puts back every batch that was taken and not settled, except `keep`. */
  rewind(keep: Batch<T> | undefined): void;
  /**
   * Leaves a batch in doubt for later. If it is of this epoch, a new one begins, or the next batch would make it count as
   * applied. The result is then true, and the queue must be claimed again.
   */
  leaveInDoubt(batch: Batch<T>): boolean;
  report(status: Status, event?: 'down' | 'blocked' | 'up'): void;
  /** Resolves once nothing is left that could be sent now. */
  drained(signal: AbortSignal): Promise<void>;
  /** It is closing, so another forwarder on this thread is its successor. */
  willResign(): void;
  /** Like `rewind`, and lets another forwarder take over. Never rejects, and gives up on a frozen owner. */
  resign(keep: Batch<T> | undefined): Promise<void>;
}
