import { constants } from 'node:buffer';
import { codeOf, messageOf } from '../../base/errors.js';
import type { TakenKey } from '../../base/message.js';
import { aligned } from '../../base/region.js';
import { scheduleOf } from '../../client/jobs/schedules.js';
import { DURATION_MAX_MS, extrasOfEncoded, IMPORTED_KIN } from '../../client/push-options.js';
import { Queue } from '../../client/queue.js';
import type { EncodedMessage, Store } from '../../index.js';
import { headerBytesOf, Kind, PRIORITY_MAX, PRIORITY_MIN } from '../../ring/envelope.js';
import { type Arguments, type Command, CommandError, Exit, usageError } from '../command.js';
import { badLine, Input } from '../input.js';
import { LineReader, type ValueOptions } from '../line-reader.js';
import { report, stopSignal } from '../output.js';
import { withStore } from '../store.js';
import { count, counted, size } from '../text.js';

const MiB = 2 ** 20;
const VALUE_FLAGS = ['codec', 'name', 'priority', 'delay-ms', 'ttl-ms'];
/** JSON may spell one byte with six. */
const ESCAPE_FACTOR = 6;
const KEYS_PER_CALL = 1000;
const TAKEN_KEY_BYTES = 32;

export const push: Command = {
  operands: 'PATH QUEUE [FILE]',
  about: `Push JSON Lines from a file or a pipe
Each line is a JSON value, or a message as export prints it, which is marked "$spillway".
The whole input is checked first: if a line is bad, or there is no room for it all, nothing is stored.`,
  flags: {
    create: 'Make the store if there is none',
    values: 'Take every line as a value, whatever it looks like',
    'codec CODEC': 'For values: json (default), msgpack, or raw for strings',
    'name NAME': "For values: each message's name",
    'priority N': 'For values: from -128 to 127, lower first',
    'delay-ms N': 'For values: hold them back for this long',
    'ttl-ms N': 'For values: drop those still waiting after this long',
    'from-line N': 'Skip the lines before this one',
    'max-bytes N': "Change the store's cap, for good",
    'max-message-bytes N': 'The largest message to accept (default 16 MiB)',
  },
  async run(args) {
    const [, name, file = '-'] = args.operands;
    if (file === '-' && process.stdin.isTTY) throw usageError('Name a FILE, or pipe the lines in.');
    const load = new Load(args);
    const options = {
      maxBytes: args.integer('max-bytes', 1024),
      maxMessageBytes: load.maxMessageBytes,
      laneBytes: 4 * MiB,
      maxWaitMs: 30_000,
    };
    let input: Input | undefined;
    try {
      input = await Input.open(file === '-' ? undefined : file);
      const lines = input;
      const neededBytes = await load.check(lines);
      await withStore(args, (store) => load.store(lines, store, name, neededBytes), options);
    } catch (error) {
      const code = (codeOf(error) ?? 'ERR_FAILED') as CommandError['code'];
      const hint = code === 'ERR_NO_STORE' ? ' To make one, add --create.' : '';
      throw new CommandError(code, `${messageOf(error).replace(' Nothing was stored.', '')}${hint} ${load.outcome()}`);
    } finally {
      await input?.close();
    }
    const { pushed, expired, scheduled, keyCount, form } = load;
    await report(args, { pushed, expired, scheduled: scheduled || undefined, takenKeys: keyCount || undefined, form }, [
      ...(scheduled > 0 ? [`Stored ${counted(scheduled, 'schedule')}.`] : []),
      ...(keyCount > 0 ? [`Stored ${counted(keyCount, 'taken key')}.`] : []),
      pushed === 0
        ? 'The input holds no messages.'
        : `Pushed ${counted(pushed, form === 'export' ? 'exported message' : 'value')} to ${name}.`,
      ...(expired > 0 ? [`${count(expired)} had expired, and will be dropped.`] : []),
    ]);
    return Exit.ok;
  },
};

type Batch = Readonly<{
  messages: EncodedMessage[];
  schedules: (ReturnType<typeof scheduleOf> & { firstAt: number | undefined })[];
  keys: TakenKey[];
  /** How many of the messages only carry the end of a child. */
  endCount: number;
  sizeBytes: number;
  lastLine: number;
}>;

/** One file's way into a queue. */
class Load {
  readonly maxMessageBytes: number;
  pushed = 0;
  expired = 0;
  scheduled = 0;
  keyCount = 0;
  form: LineReader['form'];
  readonly #args: Arguments;
  readonly #fromLine: number;
  #total = 0;
  #lastStoredLine = 0;

  constructor(args: Arguments) {
    this.#args = args;
    this.#fromLine = args.integer('from-line', 1) ?? 1;
    this.maxMessageBytes = args.integer('max-message-bytes', 1, 256 * MiB) ?? 16 * MiB;
    valueOptions(args, 0); // Refuses a bad flag before any input is waited for.
  }

  /** Returns the room that the messages need. */
  async check(input: Input): Promise<number> {
    let neededBytes = 0;
    const reader = this.#newReader(Date.now());
    for await (const { messages, endCount, sizeBytes } of this.#batches(input, reader)) {
      this.#total += messages.length - endCount;
      neededBytes += sizeBytes;
    }
    this.form = reader.form;
    if (this.form === 'export') this.#args.forbid(VALUE_FLAGS, 'is for plain values: exported messages have their own');
    else if (this.#total === 1 && reader.hasReadArray && !this.#args.has('values')) {
      const ways = "For a message per element, pipe it through jq -c '.[]'. For one message, add --values.";
      throw new CommandError('ERR_AMBIGUOUS', `The input is a single JSON array. ${ways}`);
    }
    return neededBytes;
  }

  async store(input: Input, store: Store, name: string, neededBytes: number): Promise<void> {
    const queue = store.queue(name);
    const { usedBytes, maxBytes } = await store.stats();
    const roomBytes = Math.max(0, maxBytes - usedBytes);
    if (neededBytes > roomBytes) {
      const facts = `The messages need ${size(neededBytes)}, and the store has room for ${size(roomBytes)}.`;
      const enough = Math.ceil((usedBytes + neededBytes) * 1.25);
      throw new CommandError('ERR_STORE_FULL', `${facts} Split the input, or add --max-bytes ${enough}.`);
    }
    const own = await queue.stats();
    const ownRoomBytes = Math.max(0, (own.maxBytes ?? Infinity) - own.usedBytes);
    if (neededBytes > ownRoomBytes) {
      const facts = `The messages need ${size(neededBytes)}, and the queue's own maxBytes leaves ${size(ownRoomBytes)}.`;
      throw new CommandError('ERR_STORE_FULL', `${facts} Split the input, or have the application raise that limit.`);
    }
    const handle = Queue.handleOf(queue);
    const stop = stopSignal();
    const pushedAt = Date.now();
    for await (const { messages, schedules, keys, endCount, lastLine } of this.#batches(
      input,
      this.#newReader(pushedAt),
    )) {
      if (stop.aborted && messages.length > 0) throw new CommandError('ERR_INTERRUPTED', 'Interrupted.');
      // Storing one again does no harm, so they go first.
      for (const schedule of schedules) await handle.call('schedule', { queue: name, ...schedule });
      this.scheduled += schedules.length;
      this.pushed += queue.pushEncodedAt(messages, pushedAt).length - endCount;
      this.#lastStoredLine = lastLine;
      const nowMs = Date.now();
      for (const { expiresAt = Infinity } of messages) if (expiresAt <= nowMs) this.expired++;
      // After the messages, which they would otherwise absorb.
      for (let start = 0; start < keys.length; start += KEYS_PER_CALL) {
        const some = keys.slice(start, start + KEYS_PER_CALL);
        await handle.call('takeKeys', { queue: name, keys: some });
        this.keyCount += some.length;
      }
    }
    await store.flush();
  }

  /** What a failure has left in the store. */
  outcome(): string {
    if (this.pushed === 0)
      return this.scheduled + this.keyCount === 0 ? 'Nothing was stored.' : 'No message was stored.';
    if (this.pushed === this.#total) return 'Every message was accepted, but they may not be on disk yet.';
    const stored = `Lines ${this.#fromLine} to ${this.#lastStoredLine} were stored (${counted(this.pushed, 'message')})`;
    return `${stored}, and no others. To go on, add --from-line ${this.#lastStoredLine + 1}.`;
  }

  #newReader(nowMs: number): LineReader {
    return new LineReader(this.#args.has('values'), valueOptions(this.#args, nowMs));
  }

  async *#batches(input: Input, reader: LineReader): AsyncGenerator<Batch> {
    const lineMaxBytes = Math.min(constants.MAX_STRING_LENGTH - MiB, this.maxMessageBytes * ESCAPE_FACTOR + MiB);
    for await (const lines of input.lines(lineMaxBytes)) {
      const nowMs = Date.now();
      const messages: EncodedMessage[] = [];
      const schedules: Batch['schedules'] = [];
      const keys: TakenKey[] = [];
      let [sizeBytes, endCount] = [0, 0];
      for (const { number, bytes } of lines) {
        try {
          const message = number < this.#fromLine ? undefined : reader.read(bytes);
          if (!message) continue;
          if ('takenKey' in message) {
            keys.push(message.takenKey);
            sizeBytes += TAKEN_KEY_BYTES;
            continue;
          }
          sizeBytes += this.#measure(message, nowMs);
          const { declares: schedule, codec, bytes: body } = message;
          if (message[IMPORTED_KIN]?.endOf) endCount++;
          if (!schedule) messages.push(message);
          else {
            const request = scheduleOf(schedule.name, schedule.when, Kind[codec], body, schedule.options, Infinity);
            schedules.push({ ...request, firstAt: schedule.nextAt });
          }
        } catch (error) {
          throw badLine(number, messageOf(error).replace(/^push\w*: /, ''));
        }
      }
      if (lines.length > 0)
        yield { messages, schedules, keys, endCount, sizeBytes, lastLine: lines[lines.length - 1].number };
    }
  }

  /** Makes the checks that the push will make, and returns the size in the store. */
  #measure(message: EncodedMessage, nowMs: number): number {
    const { length } = message.bytes;
    if (length <= this.maxMessageBytes) return aligned(headerBytesOf(extrasOfEncoded(message, nowMs)) + length);
    throw new Error(`The message has ${length} bytes, and --max-message-bytes is ${this.maxMessageBytes}.`);
  }
}

function valueOptions(args: Arguments, nowMs: number): ValueOptions {
  const delayMs = args.integer('delay-ms', 0, DURATION_MAX_MS) ?? 0;
  const ttlMs = args.integer('ttl-ms', delayMs + 1, DURATION_MAX_MS);
  return {
    codec: args.choice('codec', ['json', 'msgpack', 'raw']) ?? 'json',
    name: args.text('name'),
    priority: args.integer('priority', PRIORITY_MIN, PRIORITY_MAX),
    dueAt: delayMs === 0 ? undefined : nowMs + delayMs,
    expiresAt: ttlMs && nowMs + ttlMs,
  };
}
