export type CodecName = 'json' | 'msgpack' | 'raw';
export type ForwarderState = 'live' | 'down' | 'blocked' | 'catching-up' | 'paused';
export type Headers = Readonly<Record<string, string | number | boolean>>;

/** A stored message. `bytes` and `data` are worked out when first read. Times are milliseconds since 1970. */
export interface Message<T = unknown> {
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
