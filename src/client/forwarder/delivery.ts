import { codeOf, messageOf } from '../../base/errors.js';
import { toFailure } from '../../base/failure.js';
import type { Message } from '../../base/message.js';
import { BlockedError, type RejectedError } from '../../destinations/contract.js';
import { hideCredentials } from '../../destinations/secrets.js';
import type { Batch, Source } from './source.js';

/**
 * Sends a batch until each message is delivered or refused for good, and settles it. Any other failure is thrown, with
 * `batch.messages` left as those still to send.
 */
export async function deliver<T>(
  batch: Batch<T>,
  source: Pick<Source<T>, 'settle'>,
  onceOnly: boolean,
  send: (messages: readonly Message<T>[]) => Promise<void>,
): Promise<void> {
  // The next part to send is the last. A batch is split only to find a culprit that the destination cannot name.
  const parts = [batch.messages];
  for (let part = parts.pop(); part; part = parts.pop()) {
    try {
      await send(part);
      source.settle(batch, parts.length === 0 ? undefined : part);
    } catch (error) {
      const { delivered, ids, reasons, nothingSent } = (error ?? {}) as Partial<RejectedError>;
      const [confirmed, unconfirmed] = partition(part, delivered);
      if (confirmed.length > 0) source.settle(batch, confirmed);
      if (unconfirmed.length === 0) continue;
      const isRejection = codeOf(error) === 'ERR_REJECTED';
      const [named, others] = partition(unconfirmed, ids);

      if (isRejection && (named.length > 0 || part.length === 1)) {
        const refused = named.length > 0 ? named : part;
        // Without its stack, which says only where the destination gave up.
        const { stack: _, ...failure } = toFailure(error);
        const failures = refused.map(({ id }) => ({
          ...failure,
          message: toFailure(hideCredentials(messageOf(reasons?.get(id) ?? error))).message,
        }));
        source.settle(batch, refused, failures);
        if (named.length > 0 && others.length > 0) parts.push(others);
      } else if (isRejection && !onceOnly) {
        const half = Math.ceil(others.length / 2);
        parts.push(...[others.slice(half), others.slice(0, half)].filter((each) => each.length > 0));
      } else {
        batch.messages = [unconfirmed, ...parts.reverse()].flat();
        batch.inDoubt ||= nothingSent !== true;
        throw isRejection
          ? new BlockedError('The destination refused a message without naming it.', { cause: error })
          : error;
      }
    }
  }
}

function partition<T>(
  messages: readonly Message<T>[],
  ids: unknown,
): [named: Message<T>[], others: readonly Message<T>[]] {
  if (!Array.isArray(ids) || ids.length === 0) return [[], messages];
  const named = new Set(ids);
  return [messages.filter(({ id }) => named.has(id)), messages.filter(({ id }) => !named.has(id))];
}
