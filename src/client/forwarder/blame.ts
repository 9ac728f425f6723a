/** Tells a bug in a destination from an outage, and says which message it was met on. */
import { codeOf, messageOf } from '../../base/errors.js';
import { toFailure } from '../../base/failure.js';
import type { Message } from '../../base/message.js';
import { hideCredentials } from '../../destinations/secrets.js';
import { RecordMessage } from '../messages.js';

/** Not `SyntaxError`, which is what parsing a proxy's error page throws. */
const BUG_NAMES = ['TypeError', 'RangeError', 'ReferenceError', 'URIError'];
const STACK_CHARACTERS = 2000;

/** `fetch` reports an outage as a `TypeError` too, but with a cause. */
export function isBug(error: unknown): boolean {
  if (codeOf(error) === 'ERR_DECODE') return true;
  return BUG_NAMES.includes(toFailure(error).name) && (error as Error).cause === undefined;
}

/** `messages` are those of the send that threw. */
export function blame(error: unknown, messages: readonly Message[]): string {
  const { stack = messageOf(error) } = toFailure(error);
  const suspect = suspectOf(error, messages);
  const which = describeSuspects(messages) + (suspect && messages.length > 1 ? `, probably ${suspect}` : '');
  const remedy = `To set it aside: spillway dead PATH QUEUE --bury ${suspect ?? 'ID'}`;
  return `send threw on ${which}: ${messageOf(error)}\n${remedy}\n${hideCredentials(stack).slice(0, STACK_CHARACTERS)}`;
}

export function describeSuspects(messages: readonly Message[]): string {
  const [{ id }] = messages;
  return messages.length === 1
    ? `message ${id}`
    : `one of the ${messages.length} messages from ${id} to ${messages.at(-1)?.id}`;
}

/**
 * A guess, for a once-only batch, which cannot be split to find out: the last message whose `data` was read before the
 * throw, or the next one if decoding failed. If all had been read, the bug lies elsewhere.
 */
function suspectOf(error: unknown, messages: readonly Message[]): string | undefined {
  if (messages.length === 1) return messages[0].id;
  const readCount = messages.findLastIndex(RecordMessage.isDecoded) + 1;
  if (readCount === messages.length) return undefined;
  return messages[codeOf(error) === 'ERR_DECODE' ? readCount : readCount - 1]?.id;
}
