/**
 * Everything that a client asks of the engine. After a takeover, calls without a reply are sent again in their first
 * order, so each must be safe to repeat.
 */
import type { PlainError } from '../base/errors.js';
import type { Failure } from '../base/failure.js';
import type { ForwarderState, TakenKey, When } from '../base/message.js';
import type { Hold, Holds, PartEntry, Piece } from '../base/parcel.js';
import type { EngineEvents, HandoffStats, Outcome, Overflow, QueueStats, StoreStats } from '../base/stats.js';

export type StoredState = 'waiting' | 'delayed' | 'dead';
export type ListedState = StoredState | 'active';
export type JobName = Readonly<{ id: string }> | Readonly<{ dedupeKey: string }>;
/** Of an active message. A forwarder's has neither. */
export type RunStart = Readonly<{ startedAt?: number; pid?: number }>;
/** Where a walk through stored messages has got to. Opaque to the client. */
export type Cursor = readonly number[];

export type OnCell = { cell: number; serial: number };
type OnQueue = { queue: string };
/** `holder` is the caller's tenancy of its lane: the caller lives for as long as that does. */
type ByConsumer = OnQueue & { consumer: number; holder: number };
/** Its batches from a tap are numbered by their last tickets, and so have an epoch of their own. */
type ByForwarder = OnQueue & { epoch: string; tapEpoch?: string; holder: number };

/** `agent` is random for each `open`. */
type ByAgent = { agent: string };

/** A queue whose next item in a parcel has no room. */
type Blocked = [queueKey: number, sizeBytes: number];
/** What has none: only this turn, the store for now, the queue for now, or one of the two however empty. */
export type Obstacle = Readonly<{ kind: 'turn' | 'store' | 'queue' | 'size'; queueKey: number; sizeBytes: number }>;

export type BatchName = { epoch: string; number: number };

/** Header bytes per record that do not count as body. The rest of the header counts, to leave room for a separator. */
export const UNCOUNTED_BYTES = 32;
/** A reader gets at once no more than this by default, and than this share of a limit. */
export const HAND_OUT_BYTES = 2 ** 20;
export const HAND_OUTS_PER_STORE = 8;

export interface StepAside {
  readonly delayMs: number;
  readonly error: string | undefined;
  /** The message is at fault, so it uses an attempt. It has this many, unless its push gave a number. */
  readonly attemptsMax?: number | undefined;
  /** The delay starts at a second and doubles with each attempt used. `delayMs` is then the least. */
  readonly backsOff?: boolean;
}

/** What becomes of messages that were not delivered, one entry for each: dead letters, or delayed messages. */
export type Undelivered = { failures?: Failure[]; retries?: StepAside[] };

/** What a run has pushed: how much to each queue, and the records of each push. */
export type FollowUps = Readonly<{
  loads: readonly (readonly [queue: string, sizeBytes: number, hasDelayed: boolean])[];
  chains: readonly Uint8Array[];
}>;

/** One step of a change to the messages with these ids. `rest` holds those that it had no time for. */
type ByIds = { request: OnQueue & { ids: string[] }; reply: { count: number; rest: string[] } };

export interface Calls {
  configure: {
    request: { maxBytes?: number | undefined; overflow?: Overflow | undefined; syncIntervalMs?: number | undefined };
    reply: null;
  };
  flush: { request: object; reply: null };
  /**
   * `names` are listed even if nothing was ever pushed to them, then others up to `queueLimit`, of which `idleLimit` may
   * have no message or reader; any number of them if the store has at most `allUpTo` queues. Entries, since a queue may be called `__proto__`.
   */
  stats: {
    request: { names: string[]; queueLimit: number; idleLimit: number; allUpTo?: number; from: Cursor | undefined };
    reply: Omit<StoreStats, 'queues'> & { queues: [string, QueueStats][]; next: Cursor | undefined };
  };
  /** Replies once nothing is waiting or active, nor delayed if `delayedToo`. */
  empty: { request: OnQueue & { delayedToo: boolean }; reply: null };
  /** `active` holds the indexes of the records that are out with someone, and `runs` the same of each. `passedCount` is the part of `offset` that is done. */
  list: {
    request: OnQueue & {
      state: ListedState;
      limit: number;
      offset?: number;
      withoutActive?: boolean;
      from: Cursor | undefined;
    };
    reply: { records: Uint8Array; active: number[]; runs: RunStart[]; next: Cursor | undefined; passedCount: number };
  };
  /** One step of a change to every message that was in a state when the first step began. */
  sweep: {
    request: OnQueue & {
      action: 'purge' | 'revive';
      state: StoredState;
      from: Cursor | undefined;
      isRemoving?: boolean;
    };
    reply: { count: number; next: Cursor | undefined };
  };
  /** One step of deleting a queue's schedules, results and spent keys, for `remove`. Replies whether there is more. */
  clear: { request: OnQueue; reply: boolean };
  /** The last step of removing a queue, after sweeps with `isRemoving`. All of them are refused while it has a reader. */
  remove: { request: OnQueue; reply: null };
  retryDead: ByIds;
  bury: ByIds;
  /** One record, or none. A value is what a handler returned, as a record that only clients read. */
  get: {
    request: OnQueue & { job: JobName };
    reply: {
      records: Uint8Array;
      state?: ListedState | 'completed';
      run?: RunStart;
      finishedAt?: number;
      value?: Uint8Array;
    };
  };
  cancel: { request: OnQueue & { job: JobName; sparesRunning?: boolean }; reply: boolean };
  promote: { request: OnQueue & { id: string }; reply: boolean };
  /** Replies once the job has ended. */
  result: { request: OnQueue & { id: string }; reply: { value?: Uint8Array; failure?: Failure } };
  /** `template` is the record to push, with times that count from the tick. `firstAt` is for one that was exported. */
  schedule: {
    request: OnQueue & { name: string; when: When; template: Uint8Array; firstAt?: number | undefined };
    reply: null;
  };
  /** A page of the dedupe keys that are taken although their job has ended, and the way back for them. */
  takenKeys: { request: OnQueue & { from: number }; reply: { keys: TakenKey[]; next: number | undefined } };
  takeKeys: { request: OnQueue & { keys: readonly TakenKey[] }; reply: null };
  unschedule: { request: OnQueue & { name: string }; reply: boolean };
  schedules: {
    request: OnQueue & { from: number };
    reply: {
      schedules: { name: string; when: When; nextAt: number; template: Uint8Array }[];
      next: number | undefined;
    };
  };
  history: { request: OnQueue; reply: Outcome[] };
  /** Reads a page of the data file's rows, and says what is wrong with them. */
  verify: {
    request: { from: Cursor | undefined };
    reply: { rowCount: number; messageCount: number; problems: string[]; next: Cursor | undefined };
  };
  /** Replies once the folder holds nothing of the messages that had left by the call. */
  scrub: { request: object; reply: null };
  pause: { request: OnQueue & { paused: boolean }; reply: null };

  /** Replies once there are jobs. `cells` holds each record's board cell; their serials count up from `serial`. */
  takeJobs: {
    request: ByConsumer & {
      pid: number;
      count: number;
      concurrency: number;
      attempts: number;
      maxPerSecond: number;
      isPull?: boolean;
      maxConcurrency?: number;
      keepResultsMs?: number;
      /** How long a job may wait for a batch of this size to fill. */
      linger?: Readonly<{ batchSize: number; lingerMs: number }>;
      /** While it waits, it would take jobs from a tap. */
      mayTap?: boolean;
    };
    /**
     * `holdsUp`: other jobs wait for these to end, so the engine should be woken when they do.
     * `claimed`: the cells of the jobs whose result a duplicate has asked for.
     */
    reply: { records: Uint8Array; cells: number[]; serial: number; holdsUp: boolean; claimed?: number[] };
  };
  /** With no `retryInMs` the job becomes a dead letter. */
  failJob: { request: OnCell & { failure: Failure; retryInMs: number | undefined }; reply: null };
  postponeJob: { request: OnCell & { delayMs: number }; reply: null };
  /**
   * In place of the board, for a job that has a result or follow-ups. `keepResultsMs` is the consumer's. After a `refusal` of
   * the follow-ups, the job is still out.
   */
  finishJob: {
    request: OnCell & { keepResultsMs: number; value: Uint8Array | undefined; followUps?: FollowUps | undefined };
    reply: { refusal: string } | null;
  };
  progress: { request: OnCell & { json: string }; reply: null };
  /** A page of a parent's `ChildEnd`s, with `null` for a child that has none. `null` if the family is over. */
  children: {
    request: OnQueue & { family: number; total: number; from: number };
    reply: (Uint8Array | null)[] | null;
  };
  /** Takes back the consumer's jobs that have not started. With `hasCrashed`, the rest count as if it had died. */
  leave: { request: ByConsumer & { hasCrashed?: boolean }; reply: null };

  /** Replies once this is the queue's one forwarder. */
  claim: { request: ByForwarder; reply: null };
  /** Replies with a batch that an earlier forwarder left in doubt, else records a new one as `number`. */
  takeBatch: {
    request: ByForwarder & {
      number: number;
      /** The batch that the caller is sending meanwhile. */
      holding?: readonly BatchName[] | undefined;
      count: number;
      /** The most that their bodies may hold. */
      bodyBytes?: number;
      /** The most that their whole records may hold. */
      recordBytes?: number;
      onceOnly: boolean;
      sendEarly: boolean;
      /** With `sendEarly`: also while the queue has groups or keys. */
      keepsKeys?: boolean;
      /** How long a message may wait for the batch to fill. */
      lingerMs?: number;
      /** It asks for its batch in doubt, which a pause does not hold back. */
      isRepeat?: boolean;
      /** The tickets of waiting messages to pass over. If no other is waiting, the reply has no records. */
      except?: readonly number[];
      /** The epochs whose batches in doubt are passed over. */
      exceptEpochs?: readonly string[];
      /** While it waits, it would take batches from a tap. */
      mayTap?: boolean;
    };
    reply: BatchName & { records: Uint8Array; more: boolean; buriedInARow: number };
  };
  /** Ends the messages with the given tickets, or with no `tickets` the whole batch. */
  settle: { request: OnQueue & Undelivered & { batch: BatchName; tickets?: number[] }; reply: null };
  /** Puts the caller's batches back, except the one numbered `keep`. With `resign`, another may forward. */
  rewind: { request: ByForwarder & { keep: number | undefined; resign: boolean }; reply: null };
  report: {
    request: ByForwarder & { state: ForwarderState; lastError: string | null; event?: 'down' | 'blocked' | 'up' };
    reply: null;
  };

  /** Waits for as long as the caller is open with a `handoff`. It is told when it is the one to take parcels in. */
  join: { request: ByAgent; reply: never };
  survey: { request: HandoffStats; reply: null };
  /** With `change`, stores that if its revision is still the stored one. The reply has those of `blocked` that still are. */
  holds: {
    request: ByAgent & { change?: Holds; blocked?: Blocked[] | undefined };
    reply: { holds: Holds; hasRoom: boolean; blocked: Blocked[] };
  };
  /** One step of storing pieces of a part. `obstacle` says what stopped it. */
  takeIn: {
    request: {
      revision: number;
      parcel: string;
      part: number;
      pieces: readonly Readonly<{ index: number; piece: Piece; records: Uint8Array }>[];
    };
    reply: { holds: Holds; obstacle?: Obstacle | undefined };
  };
  /**
   * `in use`: a reader is at work, other than those of `holder`. `begun in part`: without the pushes that a full disk keeps
   * in their lanes. The hold goes at `place` among the others.
   */
  beginLeaving: {
    request: ByAgent & { holder: number; hold: Hold; place: number };
    reply: 'begun' | 'begun in part' | 'empty' | 'in use' | 'not last';
  };
  /** `number` counts these calls, so that one whose reply was lost does not skip a part. */
  readPart: {
    request: { parcel: string; number: number };
    reply: { pieces: Piece[]; records: Uint8Array; isLast: boolean };
  };
  /** Empties the store, all of which is safe in `parts`. */
  endLeaving: { request: { parcel: string; parts: PartEntry[] }; reply: null };
}

export type CallName = keyof Calls;
export type Request<Name extends CallName> = Calls[Name]['request'];
export type Reply<Name extends CallName> = Calls[Name]['reply'];
/** A reply as the engine gives it, with its records still in pieces. */
export type Answer<Name extends CallName> =
  Reply<Name> extends { records: unknown } ? Omit<Reply<Name>, 'records'> & { records: Uint8Array[] } : Reply<Name>;

export type EngineEvent =
  | { [Name in keyof EngineEvents]: { event: Name; detail: EngineEvents[Name] } }[keyof EngineEvents]
  | { event: 'error'; detail: PlainError }
  /** For consumers only: a running job was cancelled. */
  | { event: 'revoked'; detail: OnCell };

/** A call as the engine gets it. */
export interface Call {
  readonly name: CallName;
  readonly request: Request<CallName>;
  /** Says that the caller's tap is open while the call waits, and again whenever the lanes hold something for it. See also `join`. */
  tell?(tapIndex: number): void;
  reply(result: unknown): void;
  fail(error: PlainError): void;
}
