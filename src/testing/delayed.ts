import type { Store } from '../client/store.js';

/** Makes the delayed messages and pending retries of every queue due now. Returns how many. */
export async function makeDelayedDue(store: Store): Promise<number> {
  let count = 0;
  for (const name of Object.keys((await store.stats()).queues)) count += await store.queue(name).promoteDelayed();
  return count;
}
