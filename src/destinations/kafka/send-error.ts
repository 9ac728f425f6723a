/** What an error from a producer of KafkaJS or of Confluent's client means for a batch. */
import { messageOf } from '../../base/errors.js';
import { BlockedError, SendError, UnreachableError } from '../contract.js';

type Failure = { name?: unknown; type?: unknown; code?: unknown; cause?: unknown };

/** For a record above its own limit, Confluent's client gives only the number. */
const TOO_LARGE = /MESSAGE_TOO_LARGE|RECORD_LIST_TOO_LARGE|\bcode 10\b/;
const INVALID = /INVALID_RECORD\b/;
const NEEDS_ACTION =
  /SASL|INVALID_ARG|AUTHORIZATION_FAILED|UNKNOWN_TOPIC|INVALID_TOPIC|FENCED|INVALID_PRODUCER_EPOCH|UNSUPPORTED_|NotSupport|CERT|UNABLE_TO_VERIFY/;
const CAUSES_MAX = 8;

/** The names, types and codes of an error and its causes: the client wraps a broker's answer once for each retrier. */
function kindsOf(error: unknown): string {
  const kinds: unknown[] = [];
  let failure = error as Failure | undefined;
  for (let depth = 0; failure && depth < CAUSES_MAX; depth++, failure = failure.cause as Failure | undefined) {
    kinds.push(failure.name, failure.type, `code ${failure.code}`);
  }
  return kinds.filter((kind) => typeof kind === 'string').join(' ');
}

/** Set if the broker will never take the records as they were sent. */
export function refusalOf(error: unknown): { isSize: boolean; reason: string } | undefined {
  const kinds = kindsOf(error);
  if (TOO_LARGE.test(kinds)) {
    return {
      isSize: true,
      reason: "The message exceeds the Kafka topic's max.message.bytes. Raise that, then retry it.",
    };
  }
  if (!INVALID.test(kinds)) return undefined;
  return { isSize: false, reason: 'Kafka refused the record as invalid. A compacted topic needs a key.' };
}

/** Set if the client itself threw while the producer was made. Its text then names settings, and quotes no secret. */
export function settingsRefusalOf(error: unknown): BlockedError | undefined {
  if (!kindsOf(error).startsWith('KafkaJS')) return undefined;
  const remedy =
    "Pass on the settings that you are given, for Confluent's client as kafkaJS, and leave out idempotent.";
  return new BlockedError(`kafka: the client refuses the producer's settings: ${messageOf(error)}. ${remedy}`);
}

export function toSendError(error: unknown): SendError {
  if (error instanceof SendError) return error;
  const reason = messageOf(error).replace(/\.$/, '');
  // librdkafka checks its settings only when it connects, and gives no code.
  return NEEDS_ACTION.test(kindsOf(error)) || reason.includes('enable.idempotence')
    ? new BlockedError(`Kafka refused: ${reason}. Check the topic, the credentials and the certificates.`)
    : new UnreachableError(`Kafka is unavailable: ${reason}.`);
}
