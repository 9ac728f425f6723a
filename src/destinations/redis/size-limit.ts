/**
 * Redis hangs up on a request that is too large, often before its reply can be read, and hosted services have caps of
 * their own. A batch in doubt cannot be split, so it is uploaded in parts, and the script then applies it whole.
 */
import { randomBytes } from 'node:crypto';
import type { Redis } from 'ioredis';
import { wallMs } from '../../base/clock.js';
import type { Message } from '../../base/message.js';
import { prepareEach } from '../prepare.js';
import type { SizeLimit } from '../size-limit.js';

const SETTINGS = ['proto-max-bulk-len', 'client-query-buffer-limit'];
/** Redis allows no lower value for either. */
const SETTING_MIN_BYTES = 2 ** 20;

/** After a failure: reads the settings, and rejects the messages that exceed them alone, which a replica could not take. */
export async function checkSettings<T>(
  client: Redis,
  limit: SizeLimit,
  messages: readonly Message<T>[],
  sizeBytes: number,
  sizeOf: (message: Message<T>) => number,
): Promise<void> {
  if (sizeBytes < SETTING_MIN_BYTES) return;
  for (const setting of SETTINGS) {
    // Hosted servers and ACLs often forbid CONFIG.
    const reply = await client.config('GET', setting).catch(() => []);
    const limitBytes = Number(Object.values(reply as object).at(-1) ?? Infinity);
    if (!(sizeBytes > limitBytes)) continue;
    limit.lowerTo(limitBytes / 2);
    prepareEach(messages, (message) => {
      if (sizeOf(message) <= limitBytes) return;
      throw new Error(`The message exceeds Redis's ${setting} of ${limitBytes} bytes. Raise that, then retry it.`);
    });
  }
}

/** Uploads the blobs to the marks' hash, and returns the arguments by which the script finds them. */
export async function uploadParts(
  client: Redis,
  marks: string,
  epoch: string,
  blobs: readonly Buffer[],
  partBytes: number,
  onPart: () => void,
): Promise<(string | number)[]> {
  // The suffix tells this try's parts from late ones of an earlier try. Its time lets leftovers be cleared out.
  const suffix = ` ${randomBytes(8).toString('hex')} ${Math.floor(wallMs() / 1000)}`;
  let number = 0;
  for (const blob of blobs) {
    for (let start = 0; start < blob.length; start += partBytes) {
      const part = Buffer.concat([blob.subarray(start, start + partBytes), Buffer.from(suffix)]);
      await client.hset(marks, `${epoch}:${++number}`, part);
      onPart();
    }
  }
  return [suffix, ...blobs.map(({ length }) => Math.ceil(length / partBytes))];
}
