import { messageOf } from '../../base/errors.js';
import type { Message } from '../../base/message.js';
import { RejectedError } from '../destination.js';

/** Calls `prepare` for every message before anything is sent, and rejects all those that it throws for. */
export function prepareEach<T>(messages: readonly Message<T>[], prepare: (message: Message<T>) => void): void {
  const ids: string[] = [];
  const reasons = new Set<string>();
  for (const message of messages) {
    try {
      prepare(message);
    } catch (error) {
      ids.push(message.id);
      reasons.add(messageOf(error));
    }
  }
  if (ids.length === 0) return;
  const [first] = reasons;
  const reason = reasons.size === 1 ? first : `One of ${reasons.size} reasons in its batch: ${first}`;
  throw new RejectedError(ids, reason, { nothingSent: true });
}
