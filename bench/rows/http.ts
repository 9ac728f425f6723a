/** A node:http service under wrk. Here `count` is in seconds. */
import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { freePort, LOOPBACK } from '../../test/support/ports.js';
import { listDestination } from '../contenders/brokers.js';
import { KEY, openRedisList } from '../contenders/peers.js';
import { openQueue, QUEUE } from '../contenders/spillway.js';
import type { Figures } from '../harness/figures.js';
import { checkHeld, type Sms, sms } from '../harness/messages.js';
import { aiming, type Contender, type Context, type Round, type Row } from '../harness/row.js';
import { keeps } from '../harness/targets.js';

type Load = () => Promise<{ figures: Figures; handled: number }>;

/** `enqueue` is what the handler does with its message. It calls `reply` when that is done. */
async function serve(context: Context, enqueue: (message: Sms, reply: () => void) => void): Promise<Load> {
  let handled = 0;
  const server = createServer((_, response) => {
    enqueue(sms(handled++), () => response.writeHead(202, { 'content-length': 0 }).end());
  });
  await once(server.listen(0, LOOPBACK), 'listening');
  context.defer(() => server.close());
  const url = `http://${LOOPBACK}:${(server.address() as AddressInfo).port}/`;
  return async () => {
    handled = 0;
    const { stdout } = await promisify(execFile)('wrk', ['-t1', '-c100', `-d${context.count}s`, '--timeout=30s', url]);
    if (/Socket errors|Non-2xx/.test(stdout)) throw new Error(`Some requests failed:\n${stdout}`);
    // wrk leaves its last requests behind, and they push too.
    while ((await promisify(server.getConnections).call(server)) > 0) await sleep(1);
    return { figures: { perSecond: Number(/Requests\/sec:\s*(\S+)/.exec(stdout)?.[1]) }, handled };
  };
}

function service(name: string, guarantee: string, setUp: (context: Context) => Promise<Round>): Contender {
  return { name, guarantee, count: 2, needs: ['wrk', 'redis'], setUp };
}

const noQueue = service('no queue', 'drops the message', async (context) => {
  const load = await serve(context, (_, reply) => reply());
  return async () => (await load()).figures;
});

function withSpillway(redisState: 'up' | 'down'): Contender {
  return service(`Spillway, Redis ${redisState}`, 'survives a kill; reaches Redis once', async (context) => {
    const list = await openRedisList(context);
    const { store, queue } = await openQueue(context);
    const url = redisState === 'up' ? context.redisUrl : `redis://${LOOPBACK}:${await freePort()}`;
    const load = await serve(context, (message, reply) => {
      queue.push(message);
      reply();
    });
    return async () => {
      const forwarder = queue.forward(await listDestination(url));
      const { figures, handled } = await load();
      // Shows whether forwarding kept up, or the work was only put off.
      const { waiting, active } = (await store.stats()).queues[QUEUE];
      await forwarder.close({ timeoutMs: 0 });
      const drain = queue.forward(await listDestination(context.redisUrl), { initialPerSecond: Infinity });
      await queue.onEmpty();
      await drain.close();
      await checkHeld(list, handled);
      return { ...figures, backlog: waiting + active };
    };
  });
}

const withIoredis = service('ioredis `RPUSH`, Redis up', 'requests wait or fail in an outage', async (context) => {
  const list = await openRedisList(context);
  const load = await serve(
    context,
    (message, reply) => void list.redis.rpush(KEY, JSON.stringify(message)).then(reply),
  );
  return async () => {
    const { figures, handled } = await load();
    await checkHeld(list, handled);
    return figures;
  };
});

export const HTTP_ROW: Row = {
  id: 'http',
  title: 'HTTP service, 100 connections',
  contenders: [noQueue, aiming(withSpillway('down'), keeps(0.9)), aiming(withSpillway('up'), keeps(0.8)), withIoredis],
};
