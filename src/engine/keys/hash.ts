import { hash } from 'node:crypto';

/** Two independent numbers of 52 bits. Keys may come from strangers, who must not be able to make two alike. */
export type KeyHash = readonly [first: number, second: number];

const GROUPS_REMEMBERED = 4096;
const REMEMBERED_CHARACTERS = 100;
const groupHashes = new Map<string, number>();

export function hashOf(text: string): KeyHash {
  const digest = hash('sha256', text);
  return [Number.parseInt(digest.slice(0, 13), 16), Number.parseInt(digest.slice(13, 26), 16)];
}

/** Groups tend to come again, so the last few thousand are remembered. */
export function groupHashOf(group: string): number {
  let known = groupHashes.get(group);
  if (known === undefined) {
    [known] = hashOf(group);
    if (groupHashes.size >= GROUPS_REMEMBERED) groupHashes.clear();
    // A copy, since `group` is a slice that would keep all of its labels in memory.
    if (group.length <= REMEMBERED_CHARACTERS) groupHashes.set(Buffer.from(group).toString(), known);
  }
  return known;
}
