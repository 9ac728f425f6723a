/** Records from the engine, as the objects that users see. */

import type { Failure } from '../base/failure.js';
import { InPlace, IS_JUST_BEFORE, WRITE_ID } from '../base/in-place.js';
import type { Headers, JobOptions, Message } from '../base/message.js';
import { Region } from '../base/region.js';
import type { RunStart } from '../ipc/calls.js';
import {
  attemptsAt,
  bodyStartAt,
  enqueuedAt,
  expiresAt,
  failureAt,
  type Labels,
  parseLabelsAt,
  priorityAt,
  readyAt,
} from '../ring/envelope.js';
import { idAt, isNextAt, writeIdAt } from '../ring/id.js';
import { lengthAt, sizeAt, ticketAt } from '../ring/record.js';
import { codecAt, decodeAt } from './codecs.js';

export type MessageState = 'waiting' | 'active' | 'delayed' | 'dead' | 'completed';

/** A plain copy of a message in the store. If `bytes` cannot be decoded, `data` is `undefined`. */
export interface StoredMessage<T = unknown> extends Message<T>, JobOptions {
  readonly state: MessageState;
  /** How many runs have counted against it. */
  readonly attempts: number;
  /** Of its last run that failed. */
  readonly error?: Failure;
  readonly failedAt?: number;
  /** Of an active job: since when, and in which process. */
  readonly startedAt?: number;
  readonly pid?: number;
  /** Of a completed job, which only `get` gives: when, and what its handler returned. */
  readonly finishedAt?: number;
  readonly result?: unknown;
}

export interface DeadLetter<T = unknown> extends StoredMessage<T> {
  readonly error: Failure;
  readonly failedAt: number;
}

const { regionOf } = InPlace;
const UNDECODED = Symbol('undecoded');

export function mapRecords<Result>(
  records: Uint8Array,
  convert: (region: Region, offset: number, index: number) => Result,
): Result[] {
  const region = Region.of(records);
  const results: Result[] = [];
  for (let offset = 0; offset < records.length; offset += sizeAt(region, offset)) {
    results.push(convert(region, offset, results.length));
  }
  return results;
}

/** Reads each field from the record when asked, so that forwarding bytes decodes nothing. */
export class RecordMessage<T> extends InPlace implements Message<T> {
  readonly #offset: number;
  #data: T | typeof UNDECODED = UNDECODED;
  #labels: Labels | undefined;

  constructor(region: Region, offset: number) {
    super(region, bodyStartAt(region, offset), offset + lengthAt(region, offset));
    this.#offset = offset;
  }

  static ticketOf(message: Message): number {
    const record = message as RecordMessage<unknown>;
    return ticketAt(regionOf(record), record.#offset);
  }

  static isDecoded(message: Message): boolean {
    return (message as RecordMessage<unknown>).#data !== UNDECODED;
  }

  get id(): string {
    return idAt(regionOf(this), this.#offset);
  }

  get data(): T {
    if (this.#data === UNDECODED) this.#data = decodeAt(regionOf(this), this.#offset) as T;
    return this.#data;
  }

  get codec(): Message['codec'] {
    return codecAt(regionOf(this), this.#offset);
  }

  get name(): string | undefined {
    return this.#readLabels().name;
  }

  get headers(): Headers | undefined {
    return this.#readLabels().headers;
  }

  get priority(): number {
    return priorityAt(regionOf(this), this.#offset);
  }

  get enqueuedAt(): number {
    return enqueuedAt(regionOf(this), this.#offset);
  }

  get dueAt(): number {
    return readyAt(regionOf(this), this.#offset);
  }

  get expiresAt(): number | undefined {
    const at = expiresAt(regionOf(this), this.#offset);
    return at === Infinity ? undefined : at;
  }

  toJSON(): Omit<Message<T>, 'bytes'> {
    const { id, data, codec, name, headers, priority, enqueuedAt, dueAt, expiresAt } = this;
    return { id, data, codec, name, headers, priority, enqueuedAt, dueAt, expiresAt };
  }

  [Symbol.for('nodejs.util.inspect.custom')](): Message<T> {
    return toStoredMessage<T>(regionOf(this), this.#offset, 'active');
  }

  [WRITE_ID](target: Uint8Array, start: number): void {
    writeIdAt(regionOf(this), this.#offset, target, start);
  }

  [IS_JUST_BEFORE](other: RecordMessage<T>): boolean {
    return regionOf(other) === regionOf(this) && isNextAt(regionOf(this), this.#offset, other.#offset);
  }

  #readLabels(): Labels {
    this.#labels ??= parseLabelsAt(regionOf(this), this.#offset);
    return this.#labels;
  }
}

export function toStoredMessage<T>(
  region: Region,
  offset: number,
  state: MessageState,
  run?: RunStart,
  maxDataBytes = Infinity,
): StoredMessage<T> {
  const record = new RecordMessage<T>(region, offset);
  const { id, bytes, codec, name, headers, priority, enqueuedAt, dueAt, expiresAt } = record;
  let data: T | undefined;
  try {
    if (bytes.length <= maxDataBytes) data = record.data;
  } catch {
    // Looking at a queue must work whatever is in it.
  }
  const attempts = attemptsAt(region, offset);
  const message = {
    id,
    data: data as T,
    bytes,
    codec,
    name,
    headers,
    priority,
    enqueuedAt,
    dueAt,
    expiresAt,
    state,
    attempts,
  };
  Object.assign(message, parseLabelsAt(region, offset), run);
  const failure = failureAt(region, offset);
  // The engine has written out only those that are asked for.
  if (!failure.startsWith('{')) return message;
  const { failedAt, ...error } = JSON.parse(failure);
  return Object.assign(message, { error, failedAt });
}
