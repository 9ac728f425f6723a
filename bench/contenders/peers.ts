/** The other libraries, set up as their own docs advise. Each is loaded only by the process that measures it. */
import { once } from 'node:events';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import type { Queue as BullQueue } from 'bullmq';
import type { Redis } from 'ioredis';
import type { Queue as PlainQueue } from 'plainjob';
import type { Holder } from '../harness/messages.js';
import type { Site } from '../harness/row.js';

export const KEY = 'bench';
export const PAGE = 10_000;

/** Its default logger is the console, which would print several lines for each job. */
export const SILENT = { error: console.error, warn: console.warn, info() {}, debug() {} };

export async function openPlainjob({ folder, defer }: Site): Promise<Holder & { queue: PlainQueue }> {
  const { better, defineQueue } = await import('plainjob');
  const Database = createRequire(new URL('../../../bench/sqlite/', import.meta.url))('better-sqlite3');
  const database = new Database(join(folder, 'jobs.db'));
  const queue = defineQueue({ connection: better(database), logger: SILENT });
  defer(() => queue.close());
  return {
    queue,
    async takeAll(visit) {
      for (const data of database.prepare('DELETE FROM plainjob_jobs RETURNING data').pluck().all()) visit(data);
    },
  };
}

/** Connected to an empty database. */
export async function openRedis({ redisUrl, defer }: Site): Promise<Redis> {
  const { Redis } = await import('ioredis');
  // BullMQ's workers ask for this setting. It changes nothing while Redis is up.
  const redis = new Redis(redisUrl, { maxRetriesPerRequest: null });
  defer(() => redis.disconnect());
  await once(redis, 'ready');
  await redis.flushall();
  return redis;
}

export async function redisPid(context: Site): Promise<number> {
  return Number(/process_id:(\d+)/.exec(await (await openRedis(context)).info('server'))?.[1]);
}

export async function openRedisList(context: Site): Promise<Holder & { redis: Redis }> {
  const redis = await openRedis(context);
  return {
    redis,
    async takeAll(visit) {
      for (let page = await redis.lpop(KEY, PAGE); page; page = await redis.lpop(KEY, PAGE)) page.forEach(visit);
    },
  };
}

export async function openBullmq(context: Site): Promise<Holder & { queue: BullQueue; connection: Redis }> {
  const { Queue } = await import('bullmq');
  const connection = await openRedis(context);
  const queue = new Queue(KEY, { connection, defaultJobOptions: { removeOnComplete: true } });
  context.defer(() => queue.close());
  await queue.waitUntilReady();
  return {
    queue,
    connection,
    async takeAll(visit) {
      for (const job of await queue.getWaiting()) visit(job.data);
      await queue.drain();
    },
  };
}
