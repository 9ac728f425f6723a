/**
 * A push's `dedupeKey` as BullMQ's deduplication. BullMQ discards more than a push asks for: a running job absorbs new
 * ones too, and `replace` gives way to any job that is not delayed. So a job that it has discarded may be added again.
 */
import type { Job, JobsOptions, Queue } from 'bullmq';
import { wallMs } from '../../base/clock.js';
import type { Message } from '../../base/message.js';
import { clientOf } from './client.js';
import { runScript, script } from './script.js';

export type Keyed = Pick<Message, 'id' | 'dedupeKey' | 'replace'>;

/** Whether a job waits only to be dropped, and so must absorb nothing. */
export type HasExpired = (job: Job | undefined) => boolean;

const NOT_STARTED = ['waiting', 'prioritized', 'delayed', 'waiting-children'];

/** Given a key and its holder. Another machine may have freed the key meanwhile, and given it to a job of its own. */
const FREE_KEY = script(`
local key = prefix .. "de:" .. ARGV[1]
if call("GET", key) == ARGV[2] then call("DEL", key) end`);

export function deduplicationOf(
  message: Pick<Message, 'dedupeKey' | 'dedupeMs' | 'enqueuedAt'>,
): JobsOptions['deduplication'] {
  const { dedupeKey: id } = message;
  if (id === undefined) return undefined;
  const ttl = message.dedupeMs && Math.ceil(message.enqueuedAt + message.dedupeMs - wallMs());
  return ttl && ttl > 0 ? { id, ttl } : { id };
}

/**
 * BullMQ has discarded `message` in favour of the job `holderId`. Returns whether the message should run all the same,
 * having freed the key for it.
 */
export async function freeKey(
  queue: Queue,
  message: Keyed,
  holderId: string,
  hasExpired?: HasExpired,
): Promise<boolean> {
  if (NOT_STARTED.includes(await queue.getJobState(holderId))) {
    if (!message.replace && !hasExpired?.(await queue.getJob(holderId))) return false;
    if (await queue.remove(holderId)) return true;
  }
  const holder = await queue.getJob(holderId);
  const key = holder?.opts.deduplication;
  // A key with a `ttl` stays taken until that is over.
  if (key && !key.ttl) await runScript(await clientOf(queue), queue, FREE_KEY, [key.id, holderId]);
  return true;
}
