/** Which BullMQ queue each of a store's names goes to. */
import type { Queue } from 'bullmq';
import { invalidOption } from '../../base/options.js';
import type { Store } from '../../client/store.js';
import { connectionOptionsOf } from '../../destinations/bullmq/client.js';

const targetsByStore = new WeakMap<Store, Map<string, string>>();

/** A queue in the store has one forwarder, which would take the jobs meant for two servers to one of them. */
export function claimName(call: 'buffered' | 'distributed', store: Store, name: string, queue: Queue): () => void {
  const targets = targetsByStore.get(store) ?? new Map<string, string>();
  targetsByStore.set(store, targets);
  const target = `${call} ${queue.name} ${describeServer(queue)}`;
  if ((targets.get(name) ?? target) !== target) {
    throw invalidOption(`${call}: this name in the store goes to another server or queue. Give a different name.`);
  }
  if (call === 'distributed' && targets.has(name)) {
    throw invalidOption('distributed: the store has this queue already. Use the object that the first call returned.');
  }
  targets.set(name, target);
  return () => targets.delete(name);
}

/** With the prefix. */
export function describeServer(queue: Queue): string {
  const { url, host, port, path, db, name } = connectionOptionsOf(queue);
  const { startupNodes } = queue.opts.connection as { startupNodes?: unknown };
  return JSON.stringify([queue.opts.prefix ?? 'bull', url, host, port, path, db || 0, name, startupNodes]);
}
