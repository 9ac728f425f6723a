import { codeOf, messageOf } from '../../base/errors.js';
import { toFailure } from '../../base/failure.js';
import type { Message } from '../../base/message.js';
import { BlockedError, type RejectedError, type UnreachableError } from '../../destinations/contract.js';
import { hideCredentials } from '../../destinations/secrets.js';
import { blame, isBug } from './blame.js';
import { Receipts } from './receipts.js';
import type { Batch, Source } from './source.js';

/**
 * Sends a batch until each message is delivered, set aside or refused for good, and settles it. Any other failure is thrown, with
 * `batch.messages` left as those still to send.
 */
export async function deliver<T>(
  batch: Batch<T>,
  source: Pick<Source<T>, 'settle'>,
  onceOnly: boolean,
  send: (messages: readonly Message<T>[], receipts: Receipts<T>) => Promise<void>,
): Promise<void> {
  // The next part to send is the last. A batch is split only to find a culprit that the destination cannot name.
  const parts = [batch.messages];
  for (let part = parts.pop(); part; part = parts.pop()) {
    const receipts = new Receipts(batch, part, source, onceOnly);
    try {
      await send(part, receipts);
      receipts.succeeded();
      void source.settle(batch, parts.length === 0 ? undefined : part);
    } catch (error) {
      const { delivered, ids, reasons, nothingSent } = (error ?? {}) as Partial<RejectedError>;
      const unconfirmed = receipts.failed(delivered);
      const isRejection = codeOf(error) === 'ERR_REJECTED';
      // With nothing left to send again, a failure matters only if it says when to come back.
      if (unconfirmed.length === 0 && retryAfterMsOf(error) === undefined) continue;
      const [named, others] = partition(unconfirmed, ids);

      if (isRejection && (named.length > 0 || part.length === 1)) {
        const refused = named.length > 0 ? named : part;
        // Without its stack, which says only where the destination gave up.
        const { stack: _, ...failure } = toFailure(error);
        const failures = refused.map(({ id }) => ({
          ...failure,
          message: toFailure(hideCredentials(messageOf(reasons?.get(id) ?? error))).message,
        }));
        void source.settle(batch, refused, { failures });
        if (named.length > 0 && others.length > 0) parts.push(others);
      } else if (!onceOnly && (isRejection || (part.length > 1 && isBug(error)))) {
        const half = Math.ceil(others.length / 2);
        parts.push(...[others.slice(half), others.slice(0, half)].filter((each) => each.length > 0));
      } else {
        batch.messages = [unconfirmed, ...parts.reverse()].flat();
        batch.blame = isBug(error) && unconfirmed.length > 0 ? blame(error, unconfirmed) : undefined;
        batch.inDoubt ||= nothingSent !== true;
        throw isRejection
          ? new BlockedError('The destination refused a message without naming it.', { cause: error })
          : error;
      }
    }
  }
}

export function retryAfterMsOf(error: unknown): number | undefined {
  const retryAfterMs = (error as UnreachableError | undefined)?.retryAfterMs;
  return typeof retryAfterMs === 'number' && retryAfterMs > 0 ? retryAfterMs : undefined;
}

function partition<T>(
  messages: readonly Message<T>[],
  ids: unknown,
): [named: Message<T>[], others: readonly Message<T>[]] {
  if (!Array.isArray(ids) || ids.length === 0) return [[], messages];
  const named = new Set(ids);
  return [messages.filter(({ id }) => named.has(id)), messages.filter(({ id }) => !named.has(id))];
}
