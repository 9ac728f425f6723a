/** How commands get at a store and its queues. */
import { readStats } from '../client/stats.js';
import { Store } from '../client/store.js';
import { identityPath } from '../folder/folder.js';
import { type OpenOptions, open, type Queue, type QueueStats, type StoreStats } from '../index.js';
import { actAsCommand } from '../ownership/precedence.js';
import { describeLockOut } from '../platform/file-owner.js';
import { type Arguments, CommandError } from './command.js';
import { note } from './output.js';
import { counted } from './text.js';

export const STATES = ['waiting', 'delayed', 'dead'] as const;

const SMALL_LANE_BYTES = 64 * 1024;
export const NAMES_SHOWN = 20;

/** Opens the store that the first argument names. Only `--create` makes one. */
export async function withStore<Result>(
  args: Arguments,
  work: (store: Store) => Promise<Result>,
  options: Omit<OpenOptions, 'path'> = {},
): Promise<Result> {
  const [path] = args.operands;
  refuseRootAsGuest(path);
  actAsCommand();
  const store = await open({ laneBytes: SMALL_LANE_BYTES, ...options, path, create: args.has('create') });
  // Unheard, these would be process warnings. The commands that care show the same facts from `stats`.
  for (const event of ['down', 'blocked', 'dead', 'pressure'] as const) store.on(event, () => {});
  let dropped = 0;
  store.on('drop', ({ count, reason }) => {
    if (reason === 'expired' || reason === 'overflow') dropped += count;
  });
  store.on('error', ({ message }) => note(`spillway: ${message}`));
  try {
    return await work(store);
  } finally {
    // A failure here must not hide the command's own result or error.
    await store.close(options.handoff ? {} : { timeoutMs: 0 }).catch(() => {});
    if (dropped > 0) note(`spillway: ${counted(dropped, 'message')} expired or overflowed meanwhile.`);
  }
}

/** Runs `work` on the queue that the second argument names. */
export function withQueue<Result>(
  args: Arguments,
  work: (queue: Queue, stats: QueueStats, store: Store) => Promise<Result>,
): Promise<Result> {
  const name = args.operands[1];
  return withStore(args, async (store) => {
    // Listing every queue takes long in a store of many. But one that is asked for by name is listed even if it is none.
    const named = (await readStats(Store.handleOf(store), { names: [name], queueLimit: 1, idleLimit: 0 })).queues[name];
    const stats = named.totals.pushed > 0 ? named : knownQueue(await statsWith(store, [name]), name);
    return work(store.queue(name), stats, store);
  });
}

/** The store's figures, with those of `names` if it has such queues, however long they have been idle. */
export async function statsWith(store: Store, names: readonly string[]): Promise<StoreStats> {
  const stats = await store.stats();
  return names.every((name) => Object.hasOwn(stats.queues, name)) ? stats : store.stats({ includeIdle: true });
}

/** A mistyped name must not pass for an empty queue. */
export function knownQueue({ queues }: StoreStats, name: string): QueueStats {
  if (Object.hasOwn(queues, name)) return queues[name];
  const names = Object.keys(queues).map((each) => JSON.stringify(each));
  const shown = names.length > NAMES_SHOWN ? [...names.slice(0, NAMES_SHOWN), 'and more'] : names;
  const known = names.length === 0 ? 'It has no queues yet.' : `It has ${shown.join(', ')}.`;
  throw new CommandError('ERR_NO_QUEUE', `The store has no queue ${JSON.stringify(name)}. ${known}`);
}

export function refuseRootAsGuest(path: string): void {
  const lockOut = describeLockOut(identityPath(path));
  if (lockOut) throw new CommandError('ERR_WRONG_USER', lockOut);
}
