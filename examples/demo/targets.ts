/** The far end as the demo sees it: something to break, to mend and to read back. */
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { renameSync, writeFileSync } from 'node:fs';
import { open } from 'node:fs/promises';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';
import { join } from 'node:path';
import { pipeline } from 'node:stream';
import { StringDecoder } from 'node:string_decoder';
import { Redis } from 'ioredis';
import type { Plan } from './plan.js';

export interface Target {
  readonly description: string;
  readonly destination: Plan['destination'];
  readonly isOnceOnly: boolean;
  setReachable(isReachable: boolean): void;
  /** What has arrived since the last call. */
  readNew(): Promise<string[]>;
  close(): Promise<void>;
}

/** In an outage the file is gone from its place, like one on a volume that was unmounted. */
export async function fileTarget(folder: string): Promise<Target> {
  const file = join(folder, 'delivered.jsonl');
  const away = `${file}.away`;
  writeFileSync(file, '');
  const reader = await open(file);
  const decoder = new StringDecoder();
  let unfinished = '';
  return {
    description: `the file ${file}`,
    destination: { file },
    isOnceOnly: false,
    setReachable: (isReachable) => (isReachable ? renameSync(away, file) : renameSync(file, away)),
    async readNew() {
      const lines = (unfinished + decoder.write(await reader.readFile())).split('\n');
      unfinished = lines.pop() as string;
      return lines;
    },
    close: () => reader.close(),
  };
}

const KEEP_SECONDS = 3600;

/** The service reaches Redis through a proxy, and the outage is the proxy's. The server itself is left alone. */
export async function redisTarget(url: string): Promise<Target> {
  const address = URL.canParse(url) ? new URL(url) : undefined;
  if (address?.protocol !== 'redis:' || !address.hostname) {
    throw new Error('--redis takes a URL such as redis://127.0.0.1:6379. The demo does not do TLS.');
  }
  const redis = new Redis(url, { lazyConnect: true, retryStrategy: () => null, commandTimeout: 10_000 });
  const key = `spillway-demo:${randomUUID()}`;
  let cause: Error | undefined;
  redis.on('error', (error) => {
    cause ??= error;
  });
  try {
    await redis.connect();
    await redis.llen(key);
  } catch (error) {
    redis.disconnect();
    const { message, code } = (cause ?? error) as NodeJS.ErrnoException;
    throw new Error(`Redis at ${address.host} cannot be used (${message || code}). Start it, or check the URL.`);
  }

  const { host, port = 6379 } = redis.options;
  const clients = new Set<Socket>();
  let isUp = true;
  const proxy = createServer((client) => {
    if (!isUp) return void client.destroy();
    clients.add(client);
    pipeline(client, connect({ host, port }), client, () => clients.delete(client));
  });
  await once(proxy.listen(0, '127.0.0.1'), 'listening');
  address.host = `127.0.0.1:${(proxy.address() as AddressInfo).port}`;

  let readCount = 0;
  const setReachable = (isReachable: boolean): void => {
    isUp = isReachable;
    if (!isUp) for (const client of clients) client.destroy();
  };
  return {
    description: `the Redis list ${key}, which expires in an hour`,
    destination: { url: address.href, key },
    isOnceOnly: true,
    setReachable,
    async readNew() {
      const entries = await redis.lrange(key, readCount, -1);
      readCount += entries.length;
      return entries;
    },
    async close() {
      setReachable(false);
      proxy.close();
      await redis.expire(key, KEEP_SECONDS).finally(() => redis.disconnect());
    },
  };
}
