/**
 * Keeps a batch that is sent again, after a kill or a lost reply, from adding a job twice.
 *
 * BullMQ ignores an id only while it still has that job. So each forwarder has a receipt in Redis, with the number of
 * its last whole batch. A job that leaves Redis before its batch is whole is written on the receipt, and the next number
 * wipes those. A receipt therefore holds one number, and at most one batch of ids.
 */
import type { Queue, RedisClient } from 'bullmq';
import { runScript, script } from '../../../destinations/bullmq/script.js';
import type { Labels } from './labels.js';

type Batch = NonNullable<Labels['batch']>;

/** As long as a folder may lie unopened after a kill without repeating a job. */
const KEEP_MS = 30 * 86_400_000;
const EPOCHS_MAX = 1000;

const WRITE_WHOLE = script(`
local key = own .. "receipt:" .. ARGV[1]
if tonumber(call("HGET", key, ":whole") or -1) > tonumber(ARGV[2]) then return end
call("DEL", key)
call("HSET", key, ":whole", ARGV[2])
call("PEXPIRE", key, ${KEEP_MS})`);

const WRITE_LEAVER = script<number>(`
local key = own .. "receipt:" .. ARGV[1]
local whole = tonumber(call("HGET", key, ":whole") or -1)
if whole < tonumber(ARGV[2]) then
  call("HSET", key, ARGV[3], 1)
  call("PEXPIRE", key, ${KEEP_MS})
end
return whole`);

const READ = script<string[]>(`
local key = own .. "receipt:" .. ARGV[1]
return { call("HGET", key, ":whole") or "-1", unpack(call("HKEYS", key)) }`);

export class Receipts {
  readonly #queue: Queue;
  /** By epoch, the last batch that is known to be whole. Jobs up to that one cost no command. */
  readonly #whole = new Map<string, number>();

  constructor(queue: Queue) {
    this.#queue = queue;
  }

  async batchIsWhole(client: RedisClient, batch: Batch): Promise<void> {
    await runScript(client, this.#queue, WRITE_WHOLE, batch);
    this.#learn(batch[0], batch[1]);
  }

  /** Call this before a job is removed. There is no need to await it, if the removal goes over the same connection. */
  jobWillLeave(client: RedisClient, id: string, { batch }: Labels): Promise<void> | undefined {
    if (!batch || (this.#whole.get(batch[0]) ?? -1) >= batch[1]) return undefined;
    return runScript(client, this.#queue, WRITE_LEAVER, [...batch, id]).then((whole) => this.#learn(batch[0], whole));
  }

  /** For each of a batch's ids, whether Redis has that job or has had it. */
  async whichArrived(client: RedisClient, [epoch, number]: Batch, ids: readonly string[]): Promise<boolean[]> {
    // In this order, since a job is written on the receipt before it goes.
    const states = await Promise.all(ids.map((id) => this.#queue.getJobState(id)));
    const [whole, ...fields] = await runScript(client, this.#queue, READ, [epoch]);
    const leavers = new Set(fields);
    return ids.map((id, index) => Number(whole) >= number || states[index] !== 'unknown' || leavers.has(id));
  }

  #learn(epoch: string, whole: number): void {
    if (this.#whole.size >= EPOCHS_MAX) this.#whole.clear();
    this.#whole.set(epoch, Math.max(whole, this.#whole.get(epoch) ?? -1));
  }
}
