/**
 * An application keeps its own Redis client, and pushes to Spillway only when that fails.
 *
 *   REDIS_URL=redis://host OUTBOX=folder node build/examples/last-resort.js < messages.txt
 *
 * Unlike pushing every message, this can repeat one (Redis stored it, but the reply was lost), lets new messages
 * overtake the backlog, and makes each caller wait for Redis.
 */
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { Redis } from 'ioredis';
import { open } from 'spillway';
import { redisList } from 'spillway/redis';

const KEY = 'emails';

const { REDIS_URL: url, OUTBOX: path } = process.env;
if (!url || !path) {
  console.error('Usage: REDIS_URL=redis://host OUTBOX=folder node build/examples/last-resort.js < messages.txt');
  process.exit(2);
}

const store = await open({ path });
const fallback = store.queue<string>(KEY, { codec: 'raw' });
fallback.forward(redisList({ url, key: KEY, command: 'RPUSH' }));

const redis = new Redis(url, {
  // Fail while disconnected, rather than hold commands in memory.
  enableOfflineQueue: false,
  // Fail when the connection breaks, rather than send the command again later.
  autoResendUnfulfilledCommands: false,
  maxRetriesPerRequest: 0,
  // Give up on a silent connection. A caller waits this long at most.
  socketTimeout: 1000,
});
redis.on('error', (error) => console.error(`Redis: ${error.message}`));
// With Redis down at the start, carry on without it.
await once(redis, 'ready').catch(() => {});

async function enqueue(body: string): Promise<'direct' | 'stored'> {
  try {
    await redis.rpush(KEY, body);
    return 'direct';
  } catch {
    fallback.push(body);
    return 'stored';
  }
}

for await (const line of createInterface({ input: process.stdin })) console.log(await enqueue(line));

redis.disconnect();
const { remaining } = await store.close();
console.log(`${remaining} left for the next run`);
