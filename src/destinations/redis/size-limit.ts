/**
 * Redis hangs up on an argument above its proto-max-bulk-len, often before its reply can be read, so a message that is
 * too large looks like an outage. The limit is 512 MiB unless someone has lowered it.
 */
import type { Redis } from 'ioredis';
import type { Message } from '../../base/message.js';
import { prepareEach } from '../prepare.js';

const LOWEST_LIMIT_BYTES = 2 ** 20;

/** Returns blobs that the server takes, or rejects the messages that are too large by themselves. */
export async function fitToServer<T>(
  client: Redis,
  blobs: Buffer[],
  messages: readonly Message<T>[],
  blobsOf: (messages: readonly Message<T>[]) => Buffer[],
): Promise<Buffer[]> {
  if (blobs.every(({ length }) => length <= LOWEST_LIMIT_BYTES)) return blobs;
  // Hosted servers and ACLs often forbid CONFIG. The limit is then unknown.
  const reply = await client.config('GET', 'proto-max-bulk-len').catch(() => []);
  const limitBytes = Number(Object.values(reply as object).at(-1) ?? Infinity);
  if (blobs.every(({ length }) => length <= limitBytes)) return blobs;

  const singles: Buffer[] = [];
  prepareEach(messages, (message) => {
    const [blob] = blobsOf([message]);
    if (blob.length > limitBytes) {
      throw new Error(
        `The message exceeds Redis's proto-max-bulk-len of ${limitBytes} bytes. Raise that, then retry it.`,
      );
    }
    singles.push(blob);
  });
  return singles;
}
