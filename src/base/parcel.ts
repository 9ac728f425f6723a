/**
 * What a store hands over. Users call it a backlog; here that word is taken, so it is a parcel. A parcel is a list of
 * parts, each of which is one object in the place. A part is a list of pieces, each of which belongs to one queue.
 */
import type { Failure } from './failure.js';
import type { TakenKey, When } from './message.js';

export interface ScheduleRow {
  readonly name: string;
  readonly when: When;
  readonly nextAt: number;
  /** When `nextAt` was worked out. */
  readonly setAt?: number | undefined;
  /** In base64, the record to push. Its due time and expiry are relative to the tick. */
  readonly template: string;
}

/** Records, which lie end to end with those of the part's other pieces. */
export interface RecordsHead {
  /** `ends`: of the children of the queue's parents. They are no messages. */
  readonly kind: 'messages' | 'dead' | 'ends';
  count: number;
  sizeBytes: number;
  /** By the hash that the records refer to. */
  readonly failures: Record<number, Failure>;
  /** They are a once-only batch that may have arrived, and must be sent again as one, under this name. */
  readonly batch?: Readonly<{ epoch: string; number: number; isMaybeSent?: true | undefined }> | undefined;
}

export type Piece = Readonly<{ queueKey: number; queue: string | null }> &
  (
    | RecordsHead
    | Readonly<{ kind: 'schedules'; count: number; schedules: readonly ScheduleRow[] }>
    | Readonly<{ kind: 'keys'; count: number; keys: readonly TakenKey[] }>
  );

export function messageCountOfPiece({ kind, count }: Piece): number {
  return kind === 'messages' || kind === 'dead' ? count : 0;
}

/** A part, and how much of it is left to take in. */
export interface PartEntry {
  readonly number: number;
  messageCount: number;
  /** Of its records, uncompressed. */
  sizeBytes: number;
  /** For each piece, how many of its items have been taken in. */
  takenCounts?: number[] | undefined;
}

/** A parcel that this store is writing or taking in. */
export interface Hold {
  readonly parcel: string;
  /** Random. The parcel's manifest names it for as long as the hold is good. */
  readonly holder: string;
  /** What the store does not have. So it is empty while the store writes the parcel. */
  left: PartEntry[];
  /** No more of it is taken in, since its manifest may at any moment say that `left` is for any store. */
  readonly isGivenUp?: true;
}

/** In the order in which they are taken in. A change has to name the `revision` that it was made to. */
export type Holds = { revision: number; list: Hold[] };
