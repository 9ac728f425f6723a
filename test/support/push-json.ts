import type { Queue } from 'spillway';

/** Stores JSON as it is written, as `spillway push` does. Returns the ids. */
export function pushJson(queue: Queue, ...texts: string[]): string[] {
  return queue.pushEncoded(texts.map((text) => ({ codec: 'json', bytes: Buffer.from(text) })));
}
