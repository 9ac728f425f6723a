/** Places to put a message, behind one interface, so that the same loop drives them all. */
import { once } from 'node:events';
import { readFileSync, statSync, truncateSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import type { CodecName } from 'spillway';
import { type Holder, MESSAGE_BYTES, sms, smsBytes } from '../harness/messages.js';
import type { Contender, Context } from '../harness/row.js';
import { KEY, openPlainjob, openRedisList } from './peers.js';
import { openQueue } from './spillway.js';

export interface OpenSink extends Holder {
  put(value: unknown): unknown;
  /** Waits until all that was put is as safe as this sink makes it. */
  settle(): unknown;
}

export interface Sink extends Pick<Contender, 'name' | 'guarantee' | 'needs'> {
  /** What `put` returns must be awaited before the next. */
  isAwaited?: boolean;
  message(index: number): unknown;
  open(context: Context): Promise<OpenSink>;
}

export function spillwayPush(form: CodecName | 'bytes'): Sink {
  return {
    name: 'Spillway `push`',
    guarantee: 'survives a kill at once, and power loss after the flush',
    message: form === 'bytes' ? smsBytes : sms,
    async open(context) {
      const { store, queue, takeAll } = await openQueue(context, form === 'bytes' ? undefined : form);
      return { put: (value) => queue.push(value), settle: () => store.flush(), takeAll };
    },
  };
}

export const plainjobAdd: Sink = {
  name: 'plainjob `add`',
  guarantee: 'survives a kill at once; power loss can undo the latest',
  needs: ['sqlite'],
  message: sms,
  async open(context) {
    const { queue, takeAll } = await openPlainjob(context);
    return { put: (value) => queue.add(KEY, value), settle() {}, takeAll };
  },
};

/** Only on Bun. Unless a job is `durable`, it waits in a buffer for SQLite. */
export function bunqueueAdd(durable: boolean): Sink {
  return {
    name: durable ? 'bunqueue `add`, `durable`' : 'bunqueue `add`',
    guarantee: durable ? plainjobAdd.guarantee : 'a kill loses its buffer',
    needs: ['bun'],
    isAwaited: true,
    message: sms,
    async open({ folder, count, defer }) {
      const { Queue, shutdownManager } = createRequire(new URL('../../../bench/bun/', import.meta.url))(
        'bunqueue/client',
      );
      const queue = new Queue(KEY, { embedded: true, dataPath: join(folder, 'jobs.db') });
      defer(shutdownManager);
      return {
        put: (value) => queue.add(KEY, value, { durable }),
        settle() {},
        async takeAll(visit) {
          for (const { data } of await queue.getWaitingAsync(0, count + 1)) visit(data);
          await queue.obliterateAsync();
        },
      };
    },
  };
}

export const awaitedRpush: Sink = {
  name: 'ioredis `RPUSH`, awaited',
  guarantee: "in Redis's memory; waits or fails in an outage",
  needs: ['redis'],
  isAwaited: true,
  message: sms,
  async open(context) {
    const { redis, takeAll } = await openRedisList(context);
    return { put: (value) => redis.rpush(KEY, JSON.stringify(value)), settle() {}, takeAll };
  },
};

export function lmdbPut(encoding: 'msgpack' | 'binary'): Sink {
  return {
    name: 'lmdb `put`',
    guarantee: 'a kill loses what is not yet committed; survives power loss once flushed',
    message: encoding === 'binary' ? smsBytes : sms,
    async open({ folder, defer }) {
      const { open } = await import('lmdb');
      const shared = encoding === 'msgpack' ? { sharedStructuresKey: Symbol.for('structures') } : {};
      const root = open({ path: join(folder, 'lmdb') });
      const database = root.openDB(KEY, { encoding, ...shared });
      defer(() => root.close());
      let key = 0;
      return {
        put: (value) => database.put(key++, value),
        settle: () => database.flushed,
        async takeAll(visit) {
          for (const { value } of database.getRange()) visit(value);
          await database.clearAsync();
          await database.flushed;
        },
      };
    },
  };
}

export const threadStream: Sink = {
  name: 'thread-stream, JSON to a file',
  guarantee: 'a kill loses its buffer; never synced',
  message: sms,
  async open({ folder, count, defer }) {
    const { default: ThreadStream } = await import('thread-stream');
    const path = join(folder, 'stream.jsonl');
    const filename = fileURLToPath(new URL('./thread-stream-file.js', import.meta.url));
    const stream = new ThreadStream({ filename, workerData: { path } });
    defer(() => stream.end());
    await once(stream, 'ready');
    return {
      put: (value) => stream.write(`${JSON.stringify(value)}\n`),
      settle: () => new Promise((resolve) => stream.flush(resolve)),
      async takeAll(visit) {
        // Its flush may return while the last write is under way.
        for (let wait = 0; wait < 500 && statSync(path).size < count * (MESSAGE_BYTES + 1); wait++) await sleep(10);
        readFileSync(path, 'utf8').trimEnd().split('\n').forEach(visit);
        truncateSync(path);
      },
    };
  },
};
