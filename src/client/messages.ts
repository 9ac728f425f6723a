/** Records from the engine, as the objects that users see. */

import { parseExact } from '../base/exact-json.js';
import type { Failure } from '../base/failure.js';
import type { ChildCounts, Kin } from '../base/family.js';
import {
  BODY_BYTES,
  BODY_START,
  type InPlace,
  IS_JUST_BEFORE,
  REGION,
  setInPlaceBrand,
  WRITE_ID,
} from '../base/in-place.js';
import type { Headers, JobOptions, Message } from '../base/message.js';
import { Region } from '../base/region.js';
import { giveBackBuffer, Spares } from '../base/spares.js';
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
  /** What its handler last gave to `job.progress`. */
  readonly progress?: unknown;
  /** Of a parent. Those that are in none of the three counts have yet to end. */
  readonly children?: Readonly<ChildCounts>;
  /** @internal For an export. */
  readonly kin?: Kin;
  /** Of a completed job, which only `get` gives: when, and what its handler returned. */
  readonly finishedAt?: number;
  readonly result?: unknown;
}

export interface DeadLetter<T = unknown> extends StoredMessage<T> {
  readonly error: Failure;
  readonly failedAt: number;
}

const UNDECODED = Symbol('undecoded');
const spareMessages = new Spares<readonly Message[]>();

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
export class RecordMessage<T> implements Message<T>, InPlace {
  #region: Region;
  #offset: number;
  #bodyStart: number;
  #bodyBytes: number;
  #data: T | typeof UNDECODED = UNDECODED;
  #labels: Labels | undefined;

  static {
    setInPlaceBrand((value) => #region in value);
  }

  constructor(region: Region, offset: number) {
    this.#region = region;
    this.#offset = offset;
    this.#bodyStart = bodyStartAt(region, offset);
    this.#bodyBytes = offset + lengthAt(region, offset) - this.#bodyStart;
  }

  /** The messages of a batch, in the list and objects of an earlier one if that has been given back. */
  static allIn<T>(records: Uint8Array): RecordMessage<T>[] {
    const region = Region.of(records);
    const messages = (spareMessages.take() ?? []) as RecordMessage<T>[];
    let count = 0;
    for (let offset = 0; offset < records.length; offset += sizeAt(region, offset), count++) {
      if (count === messages.length) {
        messages.push(new RecordMessage(region, offset));
        continue;
      }
      const message = messages[count];
      message.#region = region;
      message.#offset = offset;
      message.#bodyStart = bodyStartAt(region, offset);
      message.#bodyBytes = offset + lengthAt(region, offset) - message.#bodyStart;
      message.#data = UNDECODED;
      message.#labels = undefined;
    }
    messages.length = count;
    return messages;
  }

  /** For what `allIn` made of a frame, once nothing will read any of it again. */
  static giveBack(messages: readonly Message[]): void {
    const { bytes } = (messages[0] as RecordMessage<unknown>).#region;
    giveBackBuffer(bytes, bytes.length);
    spareMessages.giveBack(messages);
  }

  static ticketOf(message: Message): number {
    const record = message as RecordMessage<unknown>;
    return ticketAt(record.#region, record.#offset);
  }

  static sizeOf(message: Message): number {
    const record = message as RecordMessage<unknown>;
    return sizeAt(record.#region, record.#offset);
  }

  /** With the options that a `Message` does not show. */
  static labelsOf(message: Message): Labels {
    return RecordMessage.#labelsOf(message as RecordMessage<unknown>);
  }

  static isDecoded(message: Message): boolean {
    return (message as RecordMessage<unknown>).#data !== UNDECODED;
  }

  get id(): string {
    return idAt(this.#region, this.#offset);
  }

  /** A destination encodes this again, so no number in it is rounded. */
  get data(): T {
    if (this.#data === UNDECODED) this.#data = decodeAt(this.#region, this.#offset, parseExact) as T;
    return this.#data;
  }

  get bytes(): Buffer {
    return this.#region.view(this.#bodyStart, this.#bodyStart + this.#bodyBytes);
  }

  get codec(): Message['codec'] {
    return codecAt(this.#region, this.#offset);
  }

  get name(): string | undefined {
    return RecordMessage.#labelsOf(this).name;
  }

  get headers(): Headers | undefined {
    return RecordMessage.#labelsOf(this).headers;
  }

  get group(): string | undefined {
    return RecordMessage.#labelsOf(this).group;
  }

  get dedupeKey(): string | undefined {
    return RecordMessage.#labelsOf(this).dedupeKey;
  }

  get dedupeMs(): number | undefined {
    return RecordMessage.#labelsOf(this).dedupeMs;
  }

  get replace(): boolean | undefined {
    return RecordMessage.#labelsOf(this).replace;
  }

  get maxAttempts(): number | undefined {
    return RecordMessage.#labelsOf(this).maxAttempts;
  }

  get priority(): number {
    return priorityAt(this.#region, this.#offset);
  }

  get enqueuedAt(): number {
    return enqueuedAt(this.#region, this.#offset);
  }

  get dueAt(): number {
    return readyAt(this.#region, this.#offset);
  }

  get expiresAt(): number | undefined {
    const at = expiresAt(this.#region, this.#offset);
    return at === Infinity ? undefined : at;
  }

  toJSON(): Omit<Message<T>, 'bytes'> {
    const { id, data, codec, name, headers, priority, enqueuedAt, dueAt, expiresAt } = this;
    return { id, data, codec, name, headers, priority, enqueuedAt, dueAt, expiresAt };
  }

  [Symbol.for('nodejs.util.inspect.custom')](): Message<T> {
    return toStoredMessage<T>(this.#region, this.#offset, 'active');
  }

  get [REGION](): Region {
    return this.#region;
  }

  get [BODY_START](): number {
    return this.#bodyStart;
  }

  get [BODY_BYTES](): number {
    return this.#bodyBytes;
  }

  [WRITE_ID](target: Uint8Array, start: number): void {
    writeIdAt(this.#region, this.#offset, target, start);
  }

  [IS_JUST_BEFORE](other: RecordMessage<T>): boolean {
    return other.#region === this.#region && isNextAt(this.#region, this.#offset, other.#offset);
  }

  /** Static, as a private method would add a field to each message. */
  static #labelsOf(message: RecordMessage<unknown>): Labels {
    message.#labels ??= parseLabelsAt(message.#region, message.#offset);
    return message.#labels;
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
    if (bytes.length <= maxDataBytes) data = decodeAt(region, offset) as T;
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
