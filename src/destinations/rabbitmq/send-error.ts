/** What an error from RabbitMQ or amqplib means for a batch. */
import { codeOf, messageOf } from '../../base/errors.js';
import { BlockedError, RejectedError, SendError, UnreachableError } from '../contract.js';

const ACCESS_REFUSED = 403;
const NOT_FOUND = 404;
const RESOURCE_LOCKED = 405;
const PRECONDITION_FAILED = 406;
const NOT_ALLOWED = 530;
const BASIC_CLASS = 60;
/** The AMQP class ids of the exchange and queue methods. */
const DECLARE_CLASSES = [40, 50];
const DECLARE_METHOD = 10;
const DECLARE_REMEDY =
  "Give the user that permission: delay: 'ttl' needs configure, read and write on spillway.delay.*, and from RabbitMQ " +
  '4.2.6 it and maxRemoteDepth need one of the three on the target, which they look at with a passive declare';

/** A `RejectedError` names no message: one of the unconfirmed made RabbitMQ close the channel. */
export function toSendError(error: unknown, delivered: readonly string[] = []): SendError {
  const text = messageOf(error);
  if (error instanceof BlockedError) return new BlockedError(text, { delivered });
  if (error instanceof SendError) return new UnreachableError(text, { delivered });
  const code = codeOf(error);
  const blocked = (remedy: string): SendError => new BlockedError(`RabbitMQ: ${text}. ${remedy}.`, { delivered });

  if (refusedIn(error) === 'userId') return blocked('Correct the userId property');
  const { classId = 0, methodId } = (error ?? {}) as { classId?: number; methodId?: number };
  const publishing = classId === BASIC_CLASS;
  if ((code === PRECONDITION_FAILED && publishing) || text.includes('frame_too_large')) {
    return new RejectedError([], `RabbitMQ refused the message: ${text}`, { delivered });
  }
  if (code === NOT_FOUND) return blocked('Declare it, for example in setup');
  if (code === ACCESS_REFUSED && methodId === DECLARE_METHOD && DECLARE_CLASSES.includes(classId)) {
    return blocked(DECLARE_REMEDY);
  }
  if (code === ACCESS_REFUSED) return blocked("Check the user's permissions");
  if (code === PRECONDITION_FAILED || code === RESOURCE_LOCKED || code === NOT_ALLOWED) {
    return blocked('Check how the queue or exchange was declared');
  }
  // Handshake errors carry no code.
  if (/ACCESS.REFUSED|SASL mechanism/.test(text)) return blocked('Check the user name and password');
  if (text.startsWith('Expected ConnectionOpenOk')) return blocked('Check that the vhost exists and admits this user');
  if (/CERT|SSL|TLS|UNABLE_TO_/.test(String(code))) return blocked('Check the TLS settings');
  return new UnreachableError(`RabbitMQ cannot be reached: ${text}`, { delivered });
}

/** What the user may not put on a message, if that is why the channel was closed. */
export function refusedIn(error: unknown): 'userId' | 'topic' | undefined {
  const [code, text] = [codeOf(error), messageOf(error)];
  if (code === PRECONDITION_FAILED && text.includes('user_id')) return 'userId';
  return code === ACCESS_REFUSED && text.includes('access to topic') ? 'topic' : undefined;
}

/** The size limit, if the channel was closed for a message above it. */
export function sizeLimitIn(reason: string): number | undefined {
  const limit = /message size \d+ is larger than .*?max size (\d+)/.exec(reason)?.[1];
  return limit === undefined ? undefined : Number(limit);
}
