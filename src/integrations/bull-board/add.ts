/** From the board's form for "Add job" and "Duplicate" to the message that is pushed. */
import type { CodecName } from '../../base/message.js';
import { checkValue, invalidOption, oneOf } from '../../base/options.js';
import { toBytes } from '../../client/push/records.js';
import { type EncodedMessage, type PushOptions, toExtras } from '../../client/push-options.js';
import type { Queue } from '../../client/queue.js';
import { isStandIn } from './data.js';

/** The options of `push` as JSON, and three of the board's own. */
export interface FormOptions extends Omit<PushOptions, 'runAt'> {
  runAt?: number | string;
  /** Bull Board's name for `delayMs`. */
  delay?: number;
  codec?: string;
  /** The id of the message whose stored bytes are to be pushed. */
  copyOf?: string;
}

/** The part of a message that does not come from the form's options. */
export type Content = Pick<EncodedMessage, 'bytes' | 'codec' | 'name' | 'schedule'> & { data: unknown };

const CALL = 'Add job';
const CODECS = oneOf('json', 'msgpack', 'raw');

export function toMessage({ bytes, codec, name, schedule }: Content, form: FormOptions, nowMs: number): EncodedMessage {
  const { delay, delayMs = delay, runAt, codec: _, copyOf: __, ...rest } = form;
  if (delay !== undefined && delay !== delayMs) throw invalidOption(`${CALL}: give delay or delayMs, not both.`);
  const options = { name, ...rest, delayMs, runAt: typeof runAt === 'string' ? new Date(runAt) : runAt };
  const extras = toExtras(options, nowMs, CALL);
  const times = { dueAt: extras?.dueAt || undefined, expiresAt: extras?.expiresAt || undefined };
  return {
    bytes,
    codec,
    schedule,
    ...JSON.parse(extras?.labels || '{}'),
    priority: extras?.priority,
    ...times,
  };
}

export function encodeData(data: unknown, codec: string | undefined): Content {
  if (isStandIn(data)) throw invalidOption(`${CALL}: this data only describes a message. Duplicate that one instead.`);
  if (codec === undefined) {
    throw invalidOption(
      `${CALL}: the board cannot tell how this queue is encoded. Add "codec": "json", "msgpack" or "raw" to the options.`,
    );
  }
  checkValue(CALL, 'codec', codec, CODECS);
  JSON.stringify(data, refuseRoundedInteger);
  return { data, bytes: toBytes(codec as CodecName, data), codec: codec as CodecName };
}

/** A store does not know a queue's codec, but each message knows its own. */
export async function storedCodecOf(queue: Queue): Promise<string | undefined> {
  const options = { limit: 1, maxDataBytes: 0 };
  const [message] = await queue.peek(options);
  return (message ?? (await queue.peek({ ...options, state: 'dead' }))[0])?.codec;
}

function refuseRoundedInteger(_: string, value: unknown): unknown {
  if (!Number.isInteger(value) || Number.isSafeInteger(value)) return value;
  throw invalidOption(`${CALL}: the browser rounds integers as large as ${value}. Use the command "spillway push".`);
}
