import type { Queue, StoredMessage } from '../index.js';

/** Beyond this, delayed jobs are left where they come, so that memory stays bounded. */
const HELD_MAX_BYTES = 64 * 2 ** 20;
const MESSAGE_BYTES = 500;
const GROUP_BYTES = 150;

/** By group, the earliest last. */
async function findLatecomers(queue: Queue): Promise<Map<string, StoredMessage[]>> {
  const byGroup = new Map<string, StoredMessage[]>();
  /** Ids sort as they were pushed. */
  const latestIds = new Map<string, string>();
  let [heldBytes, latestBytes] = [0, 0];
  for await (const page of queue.pages()) {
    for (const message of page) {
      const { id, state, bytes, group } = message;
      if (group === undefined) continue;
      const latestId = latestIds.get(group);
      if (state !== 'delayed' && !(latestId && latestId > id)) {
        if (!latestId) latestBytes += 2 * group.length + GROUP_BYTES;
        if (latestId || latestBytes <= HELD_MAX_BYTES) latestIds.set(group, id);
      } else if (heldBytes <= HELD_MAX_BYTES) {
        if (!byGroup.has(group)) byGroup.set(group, []);
        // A copy, or it would keep its whole page in memory.
        byGroup.get(group)?.push({ ...message, bytes: Buffer.from(bytes) });
        heldBytes += 2 * bytes.length + MESSAGE_BYTES;
      }
    }
  }
  for (const held of byGroup.values()) held.sort((left, right) => (left.id < right.id ? 1 : -1));
  return byGroup;
}

/**
 * Pushing an export orders each group as its lines are. A message that is or was delayed can be listed after others of
 * its group that wait for it, and is then moved ahead of them.
 */
export async function* inGroupOrder(
  queue: Queue,
  pages: AsyncIterable<StoredMessage[]>,
): AsyncGenerator<StoredMessage[]> {
  let byGroup = new Map<string, StoredMessage[]>();
  let heldIds: Set<string> | undefined;
  for await (const page of pages) {
    if (!heldIds && page.some(({ group }) => group !== undefined)) {
      byGroup = await findLatecomers(queue);
      heldIds = new Set([...byGroup.values()].flat().map(({ id }) => id));
    }
    yield page.flatMap((message) => {
      if (heldIds?.has(message.id)) return [];
      const held = byGroup.get(message.group ?? '') ?? [];
      return [...held.splice(held.findLastIndex(({ id }) => id > message.id) + 1).reverse(), message];
    });
  }
  yield [...byGroup.values()].flatMap((held) => held.reverse());
}
