import type { Queue, StoredMessage } from '../index.js';

/** Beyond this, delayed jobs are left where they come, so that memory stays bounded. */
const HELD_MAX_BYTES = 64 * 2 ** 20;
const MESSAGE_BYTES = 500;

/**
 * Pushing an export orders each group as its lines are. Delayed messages come last, so one that others of its group
 * wait for, such as a pending retry, is moved ahead of them.
 */
export async function* inGroupOrder(
  queue: Queue,
  pages: AsyncIterable<StoredMessage[]>,
): AsyncGenerator<StoredMessage[]> {
  const byGroup = new Map<string, StoredMessage[]>();
  const heldIds = new Set<string>();
  let heldBytes = 0;
  for await (const page of queue.pages({ state: 'delayed' })) {
    for (const message of page) {
      if (message.group === undefined || heldBytes > HELD_MAX_BYTES) continue;
      if (!byGroup.has(message.group)) byGroup.set(message.group, []);
      // A copy, or it would keep its whole page in memory.
      byGroup.get(message.group)?.push({ ...message, bytes: Buffer.from(message.bytes) });
      heldIds.add(message.id);
      heldBytes += 2 * message.bytes.length + MESSAGE_BYTES;
    }
  }
  // Ids sort as they were pushed. The earliest is last.
  for (const held of byGroup.values()) held.sort((left, right) => (left.id < right.id ? 1 : -1));
  for await (const page of pages) {
    yield page.flatMap((message) => {
      if (heldIds.has(message.id)) return [];
      const held = message.group === undefined ? [] : (byGroup.get(message.group) ?? []);
      return [...held.splice(held.findLastIndex(({ id }) => id > message.id) + 1).reverse(), message];
    });
  }
  yield [...byGroup.values()].flatMap((held) => held.reverse());
}
