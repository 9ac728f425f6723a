/** The destinations that `drain --to` can make. Each client library is loaded only when it is used. */
import { codeOf } from '../base/errors.js';
import { checkPeer } from '../destinations/peers.js';
import type { Destination } from '../index.js';
import { type Arguments, CommandError, usageError } from './command.js';

export interface Choice {
  readonly url: string;
  /** The value of the flag that chose the target. */
  readonly name: string;
  readonly args: Arguments;
  /** The `--option` values plus `fixed`. The destination checks them, so they may pass for any type. */
  options(fixed: object): never;
}

export interface Target {
  readonly schemes: readonly string[];
  /** The flag that chooses it, if the scheme does not. */
  readonly flag?: string;
  /** Flags that only refine this target. */
  readonly extras?: readonly string[];
  create(choice: Choice): Promise<Destination>;
}

const REDIS = ['redis', 'rediss'];
const AMQP = ['amqp', 'amqps'];
const redis = () => withClient('ioredis', import('../destinations/redis/index.js'));
const amqp = () => withClient('amqplib', import('../destinations/rabbitmq/index.js'));

const list = (command: string): Target => ({
  schemes: REDIS,
  flag: command.toLowerCase(),
  create: async ({ url, name, options }) => (await redis()).redisList(options({ url, key: name, command })),
});

export const TARGETS: readonly Target[] = [
  list('RPUSH'),
  list('LPUSH'),
  {
    schemes: REDIS,
    flag: 'stream',
    create: async ({ url, name, options }) => (await redis()).redisStream(options({ url, key: name })),
  },
  {
    schemes: REDIS,
    flag: 'bullmq',
    extras: ['prefix'],
    async create({ url, name, args }) {
      args.forbid(['option'], 'does not go with --bullmq');
      const { Queue } = await withClient('bullmq', import('bullmq'));
      const { bullmq } = await withClient('ioredis', import('../integrations/bullmq/index.js'));
      const connection = (await import('../destinations/redis/address.js')).parseUrl('drain', url) as object;
      const queue = new Queue(name, { connection, prefix: args.text('prefix') ?? 'bull' });
      // The forwarder reports the same errors.
      return bullmq(queue.on('error', () => {}));
    },
  },
  {
    schemes: REDIS,
    flag: 'laravel',
    async create({ url, name, options }) {
      const { laravel } = await withClient('ioredis', import('../destinations/laravel/index.js'));
      return laravel(options({ url, queue: name }));
    },
  },
  {
    schemes: AMQP,
    flag: 'amqp-queue',
    create: async ({ url, name, options }) => (await amqp()).rabbitmq(options({ url, queue: name })),
  },
  {
    schemes: AMQP,
    flag: 'exchange',
    extras: ['routing-key'],
    create: async ({ url, name, args, options }) =>
      (await amqp()).rabbitmq(options({ url, exchange: name, routingKey: args.text('routing-key') })),
  },
  {
    schemes: ['beanstalkd'],
    flag: 'tube',
    create: async ({ url, name, options }) =>
      (await import('../destinations/beanstalkd/index.js')).beanstalkd(options({ url, tube: name })),
  },
  {
    schemes: ['http', 'https'],
    create: async ({ url, options }) => (await import('../destinations/http/index.js')).http(options({ url })),
  },
  {
    schemes: ['postgres', 'postgresql'],
    create: async ({ url, options }) =>
      (await withClient('pg', import('../destinations/postgres/index.js'))).postgres(options({ url })),
  },
  {
    schemes: ['mongodb', 'mongodb+srv'],
    create: async ({ url, options }) =>
      (await withClient('mongodb', import('../destinations/mongodb/index.js'))).mongodb(options({ url })),
  },
  {
    schemes: ['memcached'],
    create: async ({ url, options }) =>
      (await import('../destinations/memcached/index.js')).memcached(options({ url })),
  },
  {
    schemes: ['kafka'],
    async create({ url, options }) {
      const brokers = /^kafka:\/\/([^/@?#]+)\/?$/.exec(url)?.[1].split(',');
      if (!brokers) throw usageError('Give kafka://host:port,host:port. For TLS or SASL, use --config.');
      const { Kafka, logLevel } = (await withClient('kafkajs', import('kafkajs'))).default;
      checkPeer('kafkajs');
      const { kafka } = await import('../destinations/kafka/index.js');
      // Its log would go to standard output, and the forwarder reports the same errors.
      const client = new Kafka({ brokers, logLevel: logLevel.NOTHING });
      return kafka(options({ producer: (settings: object) => client.producer(settings) }));
    },
  },
];

async function withClient<Module>(client: string, loading: Promise<Module>): Promise<Module> {
  try {
    return await loading;
  } catch (error) {
    if (codeOf(error) !== 'ERR_MODULE_NOT_FOUND') throw error;
    throw new CommandError('ERR_INSTALL', `This destination needs ${client} beside spillway: npm install ${client}`);
  }
}
