/** The calls on a queue that the engine does a step at a time. */
import type { TakenKey } from '../base/message.js';
import { boolean, integer, oneOf, rule } from '../base/options.js';
import type { Cursor, ListedState, Reply, StoredState } from '../ipc/calls.js';
import type { Handle } from './handle.js';
import { mapRecords, type StoredMessage, toStoredMessage } from './messages.js';

const IDS_PER_CALL = 500;

export interface ListOptions {
  limit?: number;
  /** How many to pass over first. They are counted, not read. */
  offset?: number;
  /** Default: waiting, then delayed. */
  state?: ListedState;
  /** Whether active messages stand among the waiting ones. Default true. */
  includeActive?: boolean;
  /** A larger message is not decoded, and its `data` is `undefined`. Default: no limit. */
  maxDataBytes?: number;
}

const amount = rule('an integer of at least 0', (value) => value === Infinity || integer(0).accepts(value));
export const LIST_RULES = {
  limit: amount,
  offset: integer(0),
  state: oneOf('waiting', 'active', 'delayed', 'dead'),
  includeActive: boolean,
  maxDataBytes: amount,
};

export async function* listPages<T>(
  handle: Handle,
  queue: string,
  options: ListOptions,
): AsyncGenerator<StoredMessage<T>[], void> {
  let { limit: left = Infinity, offset = 0 } = options;
  handle.session.progress.flush();
  for (const state of options.state ? [options.state] : (['waiting', 'delayed'] as const)) {
    const withoutActive = state === 'waiting' && options.includeActive === false;
    let from: Cursor | undefined;
    do {
      const page: Reply<'list'> = await handle.call('list', { queue, state, limit: left, offset, withoutActive, from });
      offset -= page.passedCount;
      const runs = new Map(page.active.map((index, place) => [index, page.runs[place]]));
      const messages = mapRecords(page.records, (region, at, index) =>
        toStoredMessage<T>(region, at, runs.has(index) ? 'active' : state, runs.get(index), options.maxDataBytes),
      );
      if (messages.length > 0) yield messages;
      left -= messages.length;
      if (left === 0) return;
      from = page.next;
    } while (from);
  }
}

export async function* takenKeys(handle: Handle, queue: string): AsyncGenerator<TakenKey[], void> {
  for (let from: number | undefined = 0; from !== undefined; ) {
    const page: Reply<'takenKeys'> = await handle.call('takenKeys', { queue, from });
    if (page.keys.length > 0) yield page.keys;
    from = page.next;
  }
}

export async function byIds(
  handle: Handle,
  call: 'retryDead' | 'bury',
  queue: string,
  ids: readonly string[],
): Promise<number> {
  let count = 0;
  for (let start = 0; start < ids.length; start += IDS_PER_CALL) {
    for (let rest = ids.slice(start, start + IDS_PER_CALL); rest.length > 0; ) {
      const step: Reply<typeof call> = await handle.call(call, { queue, ids: rest });
      count += step.count;
      rest = step.rest;
    }
  }
  return count;
}

export async function sweep(
  handle: Handle,
  queue: string,
  action: 'purge' | 'revive',
  state: StoredState,
  isRemoving = false,
): Promise<number> {
  let count = 0;
  let step: Reply<'sweep'> | undefined;
  do {
    step = await handle.call('sweep', { queue, action, state, from: step?.next, isRemoving });
    count += step.count;
  } while (step.next);
  return count;
}

export async function remove(handle: Handle, queue: string): Promise<void> {
  // Schedules first, and then delayed messages, since both make waiting ones by themselves.
  while (await handle.call('clear', { queue }));
  for (const state of ['delayed', 'dead', 'waiting'] as const) await sweep(handle, queue, 'purge', state, true);
  while (await handle.call('clear', { queue }));
  await handle.call('remove', { queue });
}
