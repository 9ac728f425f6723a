export type CodecName = 'json' | 'msgpack' | 'raw';
export type ForwarderState = 'live' | 'down' | 'blocked' | 'catching-up' | 'paused';
export type Headers = Readonly<Record<string, string | number | boolean>>;

/** When a schedule ticks. `timezone` is an IANA name, `'UTC'` by default. */
export type When = Readonly<{ cron: string; timezone?: string }> | Readonly<{ everyMs: number }>;

/** The schedule that pushed a job, and the time at which that tick was due. */
export type Tick = Readonly<{ name: string; tickAt: number }>;

/** The options of a push that stay with a job. Each is absent unless it was given. */
export interface JobOptions {
  readonly group?: string;
  readonly dedupeKey?: string;
  readonly dedupeMs?: number;
  readonly replace?: boolean;
  /** The push's `attempts`. */
  readonly maxAttempts?: number;
  readonly keepResultsMs?: number;
  readonly schedule?: Tick;
}

/** A stored message. `bytes` and `data` are worked out when first read. Times are milliseconds since 1970. */
export interface Message<T = unknown>
  extends Pick<JobOptions, 'group' | 'dedupeKey' | 'dedupeMs' | 'replace' | 'maxAttempts'> {
  readonly id: string;
  /** The encoded value, exactly as it was stored. */
  readonly bytes: Buffer;
  /** The decoded value. Reading it throws `ERR_DECODE` if `bytes` cannot be decoded. */
  readonly data: T;
  /** How `bytes` was made; `'bytes'` if the value was itself a Uint8Array. */
  readonly codec: CodecName | 'bytes';
  readonly name: string | undefined;
  readonly headers: Headers | undefined;
  /** From -128 to 127; lower goes first. */
  readonly priority: number;
  readonly enqueuedAt: number;
  /** `enqueuedAt` plus `delayMs`. */
  readonly dueAt: number;
  /** `enqueuedAt` plus `ttlMs`, if that was given. */
  readonly expiresAt: number | undefined;
}

/** A dedupe key whose job has ended, and whose `dedupeMs` have not. */
export type TakenKey = readonly [firstHash: number, secondHash: number, untilAt: number];
