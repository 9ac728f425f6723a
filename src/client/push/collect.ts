/** Gathers the messages of one all-or-nothing push, and gives up as soon as they could never be stored. */
import { isPromise } from 'node:util/types';
import { wallMs } from '../../base/clock.js';
import { checkValue, invalidOption, rule } from '../../base/options.js';
import { closedError } from '../../ipc/errors.js';
import { type Extras, headerBytesOf, Kind } from '../../ring/envelope.js';
import { encode } from '../codecs.js';
import type { Handle } from '../handle.js';
import { type EncodedMessage, extrasOfEncoded, type PushManyOptions, toExtras } from '../push-options.js';
import { checkFits } from './chain.js';
import type { DeclaredQueue } from './declared-queue.js';
import { type Encoded, heldBody, kindOf } from './records.js';

const ARRAY = rule('an array', Array.isArray);
const HEADER_MIN_BYTES = headerBytesOf(undefined);

class Collector implements Encoded {
  readonly kinds: Kind[] = [];
  readonly bodies: (string | Uint8Array)[] = [];
  readonly extras: (Extras | undefined)[] = [];
  readonly nowMs: number;
  readonly #handle: Handle;
  readonly #queues: readonly DeclaredQueue[];
  /** Counts a character as one byte, which is cheap and never too much. `pushChain` takes the exact size. */
  #atLeastBytes = 0;
  /** 0 until the limits have been looked at. */
  #limitBytes = 0;

  constructor(handle: Handle, queues: readonly DeclaredQueue[], nowMs: number) {
    if (handle.isClosed) throw closedError();
    this.nowMs = nowMs;
    this.#handle = handle;
    this.#queues = queues;
  }

  add(kind: Kind, given: string | Uint8Array, extras: Extras | undefined): void {
    const body = heldBody(given, this.#atLeastBytes);
    this.kinds.push(kind);
    this.bodies.push(body);
    this.extras.push(extras);
    this.#atLeastBytes += HEADER_MIN_BYTES + body.length + (extras?.labels.length ?? 0);
    if (this.#atLeastBytes > this.#limitBytes || body.length > this.#handle.maxMessageBytes)
      this.#limitBytes = checkFits(this.#handle, this.#queues, this);
  }
}

export function encodeAll<T>(
  handle: Handle,
  queues: readonly DeclaredQueue[],
  codec: Kind,
  values: readonly T[],
  options: PushManyOptions<T> | undefined,
): Encoded {
  checkValue('pushMany', 'values', values, ARRAY);
  const collector = new Collector(handle, queues, wallMs());
  const extrasOf = extrasReader(options, values.length, collector.nowMs);
  for (let index = 0; index < values.length; index++) {
    const value = values[index];
    for (const queue of queues) queue.check(value);
    const kind = kindOf(value, codec);
    collector.add(kind, encode(kind, value), extrasOf(value, index));
  }
  return collector;
}

function extrasReader<T>(
  options: PushManyOptions<T> | undefined,
  count: number,
  nowMs: number,
): (value: T, index: number) => Extras | undefined {
  if (typeof options === 'function') {
    return (value, index) => {
      const own = options(value, index);
      if (isPromise(own)) throw invalidOption('pushMany: the function must return options, not a promise.');
      return own === undefined ? undefined : toExtras(own, nowMs, `pushMany, value ${index}`);
    };
  }
  const shared = options === undefined ? undefined : toExtras(options, nowMs);
  if (count > 1 && options?.dedupeKey !== undefined) {
    throw invalidOption(
      `pushMany: with one dedupeKey for all ${count} values, only one would be kept. ` +
        'Give each its own: pushMany(values, (value) => ({ dedupeKey: … })).',
    );
  }
  return () => shared;
}

export function collectEncoded(
  handle: Handle,
  queues: readonly DeclaredQueue[],
  messages: readonly EncodedMessage[],
  nowMs: number,
): Encoded {
  checkValue('pushEncoded', 'messages', messages, ARRAY);
  const collector = new Collector(handle, queues, nowMs);
  for (const message of messages) {
    const extras = extrasOfEncoded(message, nowMs);
    for (const queue of queues) queue.checkEncoded(Kind[message.codec], message.bytes);
    collector.add(Kind[message.codec], message.bytes, extras);
  }
  return collector;
}
