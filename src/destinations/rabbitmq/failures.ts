/** Sorts amqplib's errors. None is kept as a `cause`: only its text goes on, and that never holds a password. */
import { codeOf, messageOf } from '../../base/errors.js';

/** `culprit`: something about one of the unconfirmed messages made RabbitMQ close the channel. */
export type Failure = Readonly<{ kind: 'unreachable' | 'blocked' | 'culprit'; reason: string }>;

const ACCESS_REFUSED = 403;
const NOT_FOUND = 404;
const RESOURCE_LOCKED = 405;
const PRECONDITION_FAILED = 406;
const NOT_ALLOWED = 530;
const BASIC_CLASS = 60;

export function classify(error: unknown): Failure {
  const text = messageOf(error);
  const code = codeOf(error);
  const blocked = (remedy: string): Failure => ({ kind: 'blocked', reason: `RabbitMQ: ${text}. ${remedy}.` });

  // A wrong `userId` also closes the channel on a publish, but it would do so for every message.
  if (code === PRECONDITION_FAILED && text.includes('user_id')) return blocked('Correct the userId property');
  const publishing = (error as { classId?: number } | undefined)?.classId === BASIC_CLASS;
  if ((code === PRECONDITION_FAILED && publishing) || text.includes('frame_too_large')) {
    return { kind: 'culprit', reason: `RabbitMQ refused the message: ${text}` };
  }
  if (code === NOT_FOUND) return blocked('Declare it, for example in setup');
  if (code === ACCESS_REFUSED) return blocked("Check the user's permissions");
  if (code === PRECONDITION_FAILED || code === RESOURCE_LOCKED || code === NOT_ALLOWED) {
    return blocked('Check how the queue or exchange was declared');
  }
  // Handshake errors carry no code.
  if (/ACCESS.REFUSED|SASL mechanism/.test(text)) return blocked('Check the user name and password');
  if (text.startsWith('Expected ConnectionOpenOk')) return blocked('Check that the vhost exists and admits this user');
  if (/CERT|SSL|TLS|UNABLE_TO_/.test(String(code))) return blocked('Check the TLS settings');
  return { kind: 'unreachable', reason: `RabbitMQ cannot be reached: ${text}` };
}

/** The size limit, if the channel was closed for a message above it. */
export function sizeLimitIn({ reason }: Failure): number | undefined {
  const limit = /message size \d+ is larger than .*?max size (\d+)/.exec(reason)?.[1];
  return limit === undefined ? undefined : Number(limit);
}
