/** A push that has been checked and encoded, and waits outside the store for an inlet to bring it in. */
import { wallMs } from '../../base/clock.js';
import type { CodecName, Message } from '../../base/message.js';
import { invalidOption } from '../../base/options.js';
import { type Extras, Kind } from '../../ring/envelope.js';
import { encode } from '../codecs.js';
import type { DeclaredQueue } from '../push/declared-queue.js';
import { kindOf, lengthOf } from '../push/records.js';
import { type ChildlessOptions, extrasOfEncoded, toExtras } from '../push-options.js';
import { Queue } from '../queue.js';
import { checkQueueName } from '../store.js';

export interface Draft {
  readonly codec: Message['codec'];
  readonly body: Buffer;
  /** As JSON, if there are any. `delayMs` and `ttlMs` count from the making of the draft. */
  readonly options: string | null;
}

export type DraftSettings = Readonly<{ codec: CodecName; maxMessageBytes: number }>;

/** Makes the drafts for one queue, and throws what its `push` would. A `Queue` brings its own codec and schema. */
export class Drafter {
  readonly queue: string;
  readonly #codec: CodecName;
  readonly #maxMessageBytes: number;
  /** If it has a schema. */
  readonly #checked: DeclaredQueue | undefined;

  constructor(call: string, queue: unknown, { codec, maxMessageBytes }: DraftSettings) {
    const pusher = Queue.pusherOf(queue);
    if (typeof queue === 'string') checkQueueName(queue);
    else if (!pusher) throw invalidOption(`${call}: queue must be a queue or the name of one.`);
    this.queue = pusher ? pusher.queue.name : (queue as string);
    this.#codec = pusher ? (queue as Queue).codec : codec;
    this.#maxMessageBytes = Math.min(maxMessageBytes, pusher?.handle.maxMessageBytes ?? Infinity);
    this.#checked = pusher?.handle.schemas?.has(this.queue) ? pusher.queue : undefined;
  }

  draft(call: string, value: unknown, options: ChildlessOptions | undefined): Draft {
    this.#checked?.check(value);
    const kind = kindOf(value, Kind[this.#codec]);
    // A copy, since the caller may change its bytes before they are sent.
    const body = Buffer.from(encode(kind, value));
    lengthOf(body, undefined, this.#maxMessageBytes);
    const codec = kind === Kind.bytes ? 'bytes' : this.#codec;
    const given = options === undefined ? undefined : storedOptions(call, options);
    const stored = this.#checked ? { ...given, isChecked: true } : given;
    return { codec, body, options: stored ? JSON.stringify(stored) : null };
  }
}

function storedOptions(call: string, options: ChildlessOptions): object | undefined {
  const nowMs = wallMs();
  const extras = toExtras(options, nowMs, call);
  if (!extras) return undefined;
  const { labels, priority, dueAt, expiresAt } = extras;
  return {
    ...JSON.parse(labels || '{}'),
    ...(priority !== 0 && { priority }),
    ...(dueAt !== 0 && (options.runAt === undefined ? { delayMs: dueAt - nowMs } : { dueAt })),
    ...(expiresAt !== 0 && { ttlMs: expiresAt - nowMs }),
  };
}

/**
 * Throws for a draft that no `Drafter` has made. One that `isChecked` has passed its queue's schema, which its decoded
 * body might not: JSON makes a string of a `Date`.
 */
export function readDraft(
  { codec, body, options }: Draft,
  madeAt: number,
  nowMs: number,
): { extras: Extras | undefined; isChecked: boolean } {
  if (options === null) return { extras: extrasOfEncoded({ codec, bytes: body }, nowMs), isChecked: false };
  const { delayMs, ttlMs, isChecked = false, ...others } = JSON.parse(options);
  const times = { ...(delayMs && { dueAt: madeAt + delayMs }), ...(ttlMs && { expiresAt: madeAt + ttlMs }) };
  return { extras: extrasOfEncoded({ ...others, ...times, codec, bytes: body }, nowMs), isChecked };
}
