import { codeOf, messageOf } from '../../base/errors.js';
import { type Failure, toFailure } from '../../base/failure.js';
import type { Message } from '../../base/message.js';
import { BlockedError, type RejectedError, retryAfterMsOf } from '../../destinations/contract.js';
import { hideCredentials } from '../../destinations/secrets.js';
import { blame, isBug } from './blame.js';
import { type Delivery, Receipts } from './receipts.js';
import type { Batch } from './source.js';

/**
 * Sends a batch until each message is delivered, set aside or refused for good, and settles it. Resolves false if it has
 * spared a refused message: what is left of the batch must then be put back. Any other failure is thrown, with
 * `batch.messages` left as those still to send.
 */
export async function deliver<T>(
  batch: Batch<T>,
  delivery: Delivery<T>,
  send: (messages: readonly Message<T>[], receipts: Receipts<T>) => Promise<void>,
): Promise<boolean> {
  const { source, culprits, onceOnly } = delivery;
  // The next part to send is the last. A batch is split only to find a culprit that the destination cannot name.
  const parts = [batch.messages];
  let hasSpared = false;
  for (let part = parts.pop(); part; part = parts.pop()) {
    // The rest of a once-only batch needs a new name, or after a crash the spared messages would count as applied.
    if (hasSpared && (onceOnly || !culprits.isSearching || culprits.isRoundOver)) break;
    const { deliveryCount } = culprits;
    const receipts = new Receipts(batch, part, delivery);
    try {
      await send(part, receipts);
      receipts.succeeded();
      void source.settle(batch, parts.length === 0 && !hasSpared ? undefined : part);
    } catch (error) {
      const { delivered, ids, nothingSent } = (error ?? {}) as Partial<RejectedError>;
      const unconfirmed = receipts.failed(delivered);
      const isRejection = codeOf(error) === 'ERR_REJECTED';
      // With nothing left to send again, a failure matters only if it says when to come back.
      if (unconfirmed.length === 0 && retryAfterMsOf(error) === undefined) continue;
      const namedIds = new Set(Array.isArray(ids) ? ids : []);
      const [named, others] = partition(unconfirmed, ({ id }) => namedIds.has(id));

      if (isRejection && (named.length > 0 || part.length === 1)) {
        const hasRest = named.length > 0 && others.length > 0;
        // Once the rest of a batch in doubt is sent, all of it counts as applied. So it is spared wholly or not at all.
        const maySpare = !(onceOnly && batch.inDoubt && hasRest);
        const [dead, spared] = partition(
          named.length > 0 ? named : part,
          (message) => culprits.faultOf(message, deliveryCount) !== 'unknown' || !maySpare,
        );
        for (const message of dead) culprits.buried(message);
        if (dead.length > 0) void source.settle(batch, dead, { failures: failuresOf(error, dead) });
        if (spared.length > 0)
          culprits.spare(spared, failuresOf(error, [spared[0]])[0].message, hasRest ? others.length : 0);
        hasSpared ||= spared.length > 0;
        if (hasRest) parts.push(others);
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
  return !hasSpared;
}

/** Without the stack, which says only where the destination gave up. */
function failuresOf(error: unknown, refused: readonly Message[]): Failure[] {
  const { stack: _, ...failure } = toFailure(error);
  return refused.map(({ id }) => {
    const reason = messageOf((error as RejectedError).reasons?.get(id) ?? error);
    return { ...failure, message: toFailure(hideCredentials(reason)).message };
  });
}

function partition<Item>(items: readonly Item[], matches: (item: Item) => boolean): [matching: Item[], others: Item[]] {
  const parts: [Item[], Item[]] = [[], []];
  for (const item of items) parts[matches(item) ? 0 : 1].push(item);
  return parts;
}
