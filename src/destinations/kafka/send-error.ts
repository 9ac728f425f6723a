/** What an error from a KafkaJS producer means for a batch. */
import { messageOf } from '../../base/errors.js';
import { BlockedError, SendError, UnreachableError } from '../contract.js';

type Failure = { name?: unknown; type?: unknown; code?: unknown; cause?: unknown };

const TOO_LARGE = /\b(MESSAGE_TOO_LARGE|RECORD_LIST_TOO_LARGE)\b/;
const INVALID = /\bINVALID_RECORD\b/;
const NEEDS_ACTION =
  /SASL|AUTHORIZATION_FAILED|UNKNOWN_TOPIC|INVALID_TOPIC|FENCED|INVALID_PRODUCER_EPOCH|UNSUPPORTED_|NotSupport|CERT|UNABLE_TO_VERIFY/;
const CAUSES_MAX = 8;

/** The names, types and codes of an error and its causes: the client wraps a broker's answer once for each retrier. */
function kindsOf(error: unknown): string {
  const kinds: unknown[] = [];
  let failure = error as Failure | undefined;
  for (let depth = 0; failure && depth < CAUSES_MAX; depth++, failure = failure.cause as Failure | undefined) {
    kinds.push(failure.name, failure.type, failure.code);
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

export function toSendError(error: unknown): SendError {
  if (error instanceof SendError) return error;
  const reason = messageOf(error).replace(/\.$/, '');
  return NEEDS_ACTION.test(kindsOf(error))
    ? new BlockedError(`Kafka refused: ${reason}. Check the topic, the credentials and the certificates.`)
    : new UnreachableError(`Kafka is unavailable: ${reason}.`);
}
