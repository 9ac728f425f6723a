import { hash } from 'node:crypto';

/** Two independent numbers of 52 bits. Keys may come from strangers, who must not be able to make two alike. */
export type KeyHash = readonly [first: number, second: number];

export function hashOf(text: string): KeyHash {
  const digest = hash('sha256', text);
  return [Number.parseInt(digest.slice(0, 13), 16), Number.parseInt(digest.slice(13, 26), 16)];
}
