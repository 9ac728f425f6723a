/** Getting a backlog out to an HTTP server, to Laravel and to memcached. */
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { Agent, createServer, request } from 'node:http';
import type { AddressInfo } from 'node:net';
import { LOOPBACK } from '../../test/support/ports.js';
import type { Broker } from '../contenders/brokers.js';
import { openMemcached, setCommand } from '../contenders/memcached.js';
import { KEY, openRedis, PAGE } from '../contenders/peers.js';
import { type Sms, smsText } from '../harness/messages.js';
import { startRemote } from '../harness/remote.js';
import type { Row } from '../harness/row.js';
import { AT_LEAST_ONCE, direct, drainRow, forwarded, ONCE } from './drain.js';

const HTTP_COUNT = 200_000;
const COUNT = 100_000;

/** Parses every line before it answers. Each call gives up the numbers of the messages that it has had. */
export async function receiver(): Promise<() => Promise<{ port: number; numbers: number[] }>> {
  const numbers: number[] = [];
  const server = createServer((incoming, response) => {
    const chunks: Buffer[] = [];
    incoming.on('data', (chunk) => chunks.push(chunk));
    incoming.on('end', () => {
      for (const line of String(Buffer.concat(chunks)).split('\n')) if (line) numbers.push((JSON.parse(line) as Sms).n);
      response.writeHead(204).end();
    });
  });
  await once(server.listen(0, LOOPBACK), 'listening');
  return async () => ({ port: (server.address() as AddressInfo).port, numbers: numbers.splice(0) });
}

export const HTTP: Broker<string> = {
  directName: '`node:http`, NDJSON requests',
  message: smsText,
  async open({ defer }) {
    const remote = await startRemote('process', import.meta.url, receiver, undefined);
    defer(() => remote.close());
    const url = `http://${LOOPBACK}:${(await remote.call(undefined)).port}/`;
    const options = { method: 'POST', agent: new Agent({ keepAlive: true }) };
    return {
      destination: (await import('spillway/http')).http({ url, batch: 'ndjson' }),
      async send(batch) {
        const [response] = await once(request(url, options).end(`${batch.join('\n')}\n`), 'response');
        await once(response.resume(), 'end');
      },
      async takeAll(visit) {
        for (const n of (await remote.call(undefined)).numbers) visit({ n });
      },
    };
  },
};

const JOB = 'App\\Jobs\\Sms@handle';
const JOB_FIELDS = JSON.stringify({ displayName: JOB.split('@')[0], job: JOB, attempts: 0 }).slice(1, -1);

export const LARAVEL: Broker<string> = {
  need: 'redis',
  directName: 'ioredis, one `RPUSH` of the jobs and one of their wake-ups, batches',
  message: smsText,
  async open(context) {
    const redis = await openRedis(context);
    const key = `queues:${KEY}`;
    const toPayload = (data: string): string => {
      const id = randomUUID();
      return `{"uuid":"${id}","id":"${id}",${JOB_FIELDS},"data":${data}}`;
    };
    const { laravel } = await import('spillway/laravel');
    return {
      destination: laravel({ url: context.redisUrl, prefix: '', queue: KEY, job: JOB }),
      send: (batch) =>
        redis
          .multi()
          .call('RPUSH', [key, ...batch.map(toPayload)])
          .call('RPUSH', [`${key}:notify`, ...batch.map(() => '1')])
          .exec(),
      async takeAll(visit) {
        for (let page = await redis.lpop(key, PAGE); page; page = await redis.lpop(key, PAGE)) {
          for (const payload of page) visit(JSON.parse(payload).data);
        }
        await redis.del(`${key}:notify`);
      },
    };
  },
};

export const MEMCACHED: Broker<string> = {
  need: 'memcached',
  directName: 'A bare socket, `set` pipelines',
  message: smsText,
  async open(context) {
    const { server, ask } = await openMemcached(context);
    let slot = 0;
    return {
      destination: (await import('spillway/memcached')).memcached({ url: server.url, key: KEY }),
      send(batch) {
        const values = batch.map((text) => setCommand(KEY + ++slot, text)).join('');
        return ask(`${values}${setCommand(`${KEY}w`, String(slot))}mn\r\n`, 'MN\r\n');
      },
      async takeAll(visit) {
        await server.ask([`add ${KEY}r 0 0 1`, '0']);
        (await server.take(KEY)).forEach(visit);
      },
    };
  },
};

export const WEB_DRAIN_ROWS: Row[] = [
  // The peer's requests are of 1 MB, as Spillway's are.
  drainRow(
    'http',
    'an HTTP server, as NDJSON',
    forwarded(HTTP, AT_LEAST_ONCE, HTTP_COUNT),
    direct(HTTP, 10_000, HTTP_COUNT),
    0.75,
  ),
  drainRow('laravel', 'Laravel, as string jobs', forwarded(LARAVEL, ONCE, COUNT), direct(LARAVEL, 4000, COUNT), 0.75),
  drainRow(
    'memcached',
    'memcached',
    forwarded(MEMCACHED, AT_LEAST_ONCE, COUNT),
    direct(MEMCACHED, 16_000, COUNT),
    0.75,
  ),
];
