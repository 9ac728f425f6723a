/** Runs the few steps that BullMQ has no call for, on a client of BullMQ 5 or 6. */
import { createHash } from 'node:crypto';
import type { Queue, RedisClient } from 'bullmq';

/** `result` is only for the type. */
export type Script<Result> = Readonly<{ name: string; lua: string; result?: Result }>;

const defined = new WeakMap<RedisClient, Set<string>>();

/** In `lua`, `prefix` starts each of the queue's keys, `own` starts ours among them, and `call` is `redis.call`. */
export function script<Result>(lua: string): Script<Result> {
  return {
    // Two releases of Spillway may share a client.
    name: `spillway${createHash('sha256').update(lua).digest('hex').slice(0, 16)}`,
    lua: `local call, prefix = redis.call, KEYS[1]\nlocal own = prefix .. "spillway:"\n${lua}`,
  };
}

/** It is written to the connection before this returns, and so runs before any later command on that. */
export function runScript<Result>(
  client: RedisClient,
  queue: Pick<Queue, 'toKey'>,
  { name, lua }: Script<Result>,
  args: readonly (string | number)[],
): Promise<Result> {
  const names = defined.get(client) ?? new Set();
  if (!names.has(name)) client.defineCommand(name, { numberOfKeys: 1, lua });
  defined.set(client, names.add(name));
  const all = [queue.toKey(''), ...args];
  return client.runCommand ? client.runCommand(name, all) : Reflect.get(client, name).call(client, all);
}
