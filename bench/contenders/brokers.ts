/** Each broker three ways: as Spillway's destination, through its client directly, and read back. */
import type { Destination } from 'spillway';
import { type Holder, sms, smsBytes, smsText } from '../harness/messages.js';
import type { Context, Need } from '../harness/row.js';
import { KEY, openBullmq, openRedis, openRedisList, PAGE } from './peers.js';

export interface Broker<T> {
  need?: Need;
  /** How `send` works, to be followed by the size of a batch. */
  directName: string;
  /** What a direct sender has ready. Spillway's backlog is encoded before the clock starts, so this is too. */
  message(index: number): T;
  open(context: Context): Promise<Holder & { destination: Destination; send(batch: T[]): Promise<unknown> }>;
}

/** As long as one of Spillway's, for the brokers that are sent ids. */
let lastId = 0;
export const nextId = (): string => `m${String(++lastId).padStart(25, '0')}`;

export async function listDestination(url: string): Promise<Destination> {
  return (await import('spillway/redis')).redisList({ url, key: KEY, command: 'RPUSH' });
}

export const LIST: Broker<string> = {
  need: 'redis',
  directName: 'ioredis `RPUSH`, pipelines',
  message: smsText,
  async open(context) {
    const { redis, takeAll } = await openRedisList(context);
    return {
      destination: await listDestination(context.redisUrl),
      send: (batch) => batch.reduce((pipeline, text) => pipeline.rpush(KEY, text), redis.pipeline()).exec(),
      takeAll,
    };
  },
};

export const STREAM: Broker<string[]> = {
  need: 'redis',
  directName: 'ioredis `XADD`, pipelines',
  message: (index) => ['id', nextId(), 'data', smsText(index)],
  async open(context) {
    const redis = await openRedis(context);
    return {
      destination: (await import('spillway/redis')).redisStream({ url: context.redisUrl, key: KEY }),
      send: (batch) => batch.reduce((pipeline, fields) => pipeline.xadd(KEY, '*', ...fields), redis.pipeline()).exec(),
      async takeAll(visit) {
        for (let left = await redis.xlen(KEY); left > 0; left -= PAGE) {
          for (const [, fields] of await redis.xrange(KEY, '-', '+', 'COUNT', PAGE)) visit(fields[3]);
          await redis.xtrim(KEY, 'MAXLEN', Math.max(0, left - PAGE));
        }
      },
    };
  },
};

export const RABBITMQ: Broker<{ body: Buffer; messageId: string }> = {
  need: 'rabbitmq',
  directName: 'amqplib, confirmed batches',
  message: (index) => ({ body: smsBytes(index), messageId: nextId() }),
  async open({ rabbitUrl, defer }) {
    const client = await (await import('amqplib')).connect(rabbitUrl, { noDelay: true });
    defer(() => client.close());
    const channel = await client.createConfirmChannel();
    await channel.assertQueue(KEY, { durable: true });
    return {
      destination: (await import('spillway/rabbitmq')).rabbitmq({ url: rabbitUrl, queue: KEY }),
      send(batch) {
        for (const { body, messageId } of batch) {
          channel.sendToQueue(KEY, body, { persistent: true, mandatory: true, messageId });
        }
        return channel.waitForConfirms();
      },
      async takeAll(visit) {
        let left = (await channel.checkQueue(KEY)).messageCount;
        if (left === 0) return;
        await new Promise<void>((resolve) => {
          const take = (message: { content: Buffer } | null): void => {
            visit(message?.content);
            if (--left === 0) resolve();
          };
          void channel.consume(KEY, take, { noAck: true, consumerTag: KEY });
        });
        await channel.cancel(KEY);
      },
    };
  },
};

export const BULLMQ: Broker<{ name: string; data: unknown }> = {
  need: 'redis',
  directName: 'BullMQ `addBulk`',
  message: (index) => ({ name: KEY, data: sms(index) }),
  async open(context) {
    const { queue, takeAll } = await openBullmq(context);
    const { bullmq } = await import('spillway/bullmq');
    return { destination: bullmq(queue), send: (batch) => queue.addBulk(batch), takeAll };
  },
};
