/** The two queues that keep the store full, and that must harm no other: one that nobody reads, and one that only fails. */
import { setTimeout as sleep } from 'node:timers/promises';
import { type Overflow, open, type SpillwayError, type Store } from 'spillway';
import type { Random } from './random.js';

export const FLOOD = 'flood';
export const FAILING = 'failing';
/** Beside the flood, a queue whose broker is down may hold a 64th of this. */
export const MAX_BYTES = 64 * 2 ** 20;
const FAILING_SHARE = 1 / 8;
const FLUSH_EVERY = 500;
const BODY = Buffer.alloc(4000, '.');

/** Leaves the store full. A quarter of it expires over ten minutes, so there is always a little room to race for. */
export async function fillStore(path: string, overflow: Overflow, random: Random): Promise<void> {
  const store = await open({ path, maxBytes: MAX_BYTES, overflow });
  for (const event of ['drop', 'pressure'] as const) store.on(event, () => {});
  for (let sizeBytes = 0; sizeBytes < MAX_BYTES; sizeBytes += BODY.length) {
    // With one attempt, there are dead letters before the whole queue has been tried once.
    const options = [{ ttlMs: 1 + random(600_000) }, { attempts: 1 }][random(4)];
    store.queue(sizeBytes < MAX_BYTES * FAILING_SHARE ? FAILING : FLOOD).tryPush(BODY, options);
    // `tryPush` does not wait for room in the lane.
    if (sizeBytes % (FLUSH_EVERY * BODY.length) === 0) await store.stats();
  }
  await store.close();
}

/** More than expires. Returns false if it was refused because the store is full. */
export function pushNoise(store: Store, random: Random): boolean {
  try {
    if (random(4) === 0) store.queue(FAILING).push(BODY.subarray(0, 1 + random(200)));
    store.queue(FLOOD).push(BODY.subarray(0, 1 + random(2000)), { ttlMs: 1 + random(60_000) });
    return true;
  } catch (error) {
    if ((error as SpillwayError).code === 'ERR_STORE_FULL') return false;
    throw error;
  }
}

/** Most jobs are tried twice, and each dies of an error of its own. */
export function failJobs(store: Store): void {
  const fail = async ({ id }: { id: string }): Promise<never> => {
    await sleep(10);
    throw new Error(`The job ${id} failed by plan.`);
  };
  store.queue(FAILING).consume(fail, { attempts: 2, backoff: { type: 'fixed', delayMs: 100 } });
}
