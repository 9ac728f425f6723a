/** Where `drain` sends each queue: as flags say, or as a config module does. */
import { resolve } from 'node:path';
import { pathToFileURL } from 'node:url';
import { codeOf, messageOf } from '../base/errors.js';
import { object } from '../base/options.js';
import { hideCredentials } from '../destinations/secrets.js';
import type { Destination, ForwardOptions } from '../index.js';
import { type Arguments, CommandError, type Flags, usageError } from './command.js';

export type Route = Readonly<{ queue: string; destination: Destination; options: ForwardOptions }>;

interface Target {
  readonly schemes: readonly string[];
  /** Flags that only refine this target. */
  readonly extras?: readonly string[];
  create(url: string, name: string, args: Arguments): Promise<Destination>;
}

const REDIS = ['redis', 'rediss'];
const AMQP = ['amqp', 'amqps'];
const redis = () => withClient('ioredis', import('../destinations/redis/index.js'));
const amqp = () => withClient('amqplib', import('../destinations/rabbitmq/index.js'));

const TARGETS: Readonly<Record<string, Target>> = {
  rpush: { schemes: REDIS, create: async (url, key) => (await redis()).redisList({ url, key, command: 'RPUSH' }) },
  lpush: { schemes: REDIS, create: async (url, key) => (await redis()).redisList({ url, key, command: 'LPUSH' }) },
  stream: { schemes: REDIS, create: async (url, key) => (await redis()).redisStream({ url, key }) },
  bullmq: {
    schemes: REDIS,
    extras: ['prefix'],
    async create(url, name, args) {
      const { Queue } = await withClient('bullmq', import('bullmq'));
      const { bullmq } = await withClient('ioredis', import('../integrations/bullmq/index.js'));
      const connection = (await import('../destinations/redis/address.js')).parseUrl('drain', url) as object;
      const queue = new Queue(name, { connection, prefix: args.text('prefix') ?? 'bull' });
      // The forwarder reports the same errors.
      return bullmq(queue.on('error', () => {}));
    },
  },
  'amqp-queue': { schemes: AMQP, create: async (url, queue) => (await amqp()).rabbitmq({ url, queue }) },
  exchange: {
    schemes: AMQP,
    extras: ['routing-key'],
    create: async (url, exchange, args) =>
      (await amqp()).rabbitmq({ url, exchange, routingKey: args.text('routing-key') }),
  },
  tube: {
    schemes: ['beanstalkd'],
    create: async (url, tube) => (await import('../destinations/beanstalkd/index.js')).beanstalkd({ url, tube }),
  },
};

const URL_FLAGS: Flags = {
  'to URL': 'redis://, rediss://, amqp://, amqps:// or beanstalkd:// (default: $SPILLWAY_TO)',
  'rpush KEY': 'Redis: a list whose consumers pop from the left',
  'lpush KEY': 'Redis: a list whose consumers pop from the right',
  'stream KEY': 'Redis: a stream',
  'bullmq NAME': 'Redis: a BullMQ queue',
  'prefix PREFIX': 'With --bullmq (default bull)',
  'amqp-queue NAME': 'RabbitMQ: a queue that exists',
  'exchange NAME': 'RabbitMQ: an exchange',
  'routing-key KEY': 'With --exchange',
  'tube NAME': 'beanstalkd: a tube',
};

export const ROUTE_FLAGS: Flags = {
  ...URL_FLAGS,
  'config FILE': 'In place of those: a module whose default export is { [queue]: destination }',
};

export async function routesOf(args: Arguments): Promise<Route[]> {
  const queue: string | undefined = args.operands[1];
  const config = args.text('config');
  if (config === undefined) {
    if (!queue) throw usageError('Name the QUEUE to drain, or give --config.');
    return [{ queue, destination: await destinationOf(args), options: {} }];
  }
  args.forbid(
    Object.keys(URL_FLAGS).map((flag) => flag.split(' ')[0]),
    'does not go with --config',
  );
  const routes = (await loadConfig(config)).filter((route) => queue === undefined || route.queue === queue);
  if (routes.length > 0) return routes;
  throw configError(config, `names no destination${queue === undefined ? '' : ` for ${JSON.stringify(queue)}`}.`);
}

function destinationOf(args: Arguments): Promise<Destination> {
  const url = args.text('to') ?? process.env.SPILLWAY_TO;
  if (!url) throw usageError('Say where to send the messages: --to URL, or --config FILE.');
  const scheme = url.split('://')[0];
  const fitting = Object.keys(TARGETS).filter((name) => TARGETS[name].schemes.includes(scheme));
  if (fitting.length === 0) {
    throw usageError('The URL must start with redis://, rediss://, amqp://, amqps:// or beanstalkd://.');
  }
  const chosen = fitting.find((name) => args.has(name));
  if (!chosen) throw usageError(`Say where in ${scheme}: ${fitting.map((name) => `--${name}`).join(' or ')}.`);
  for (const [name, { extras = [] }] of Object.entries(TARGETS)) {
    if (name !== chosen) args.forbid([name, ...extras], `does not go with --${chosen}`);
  }
  return TARGETS[chosen].create(url, args.text(chosen) as string, args);
}

async function withClient<Module>(client: string, loading: Promise<Module>): Promise<Module> {
  try {
    return await loading;
  } catch (error) {
    if (codeOf(error) !== 'ERR_MODULE_NOT_FOUND') throw error;
    throw new CommandError('ERR_INSTALL', `This destination needs ${client} beside spillway: npm install ${client}`);
  }
}

async function loadConfig(file: string): Promise<Route[]> {
  let config: unknown;
  try {
    config = (await import(pathToFileURL(resolve(file)).href)).default;
  } catch (error) {
    throw configError(file, `cannot be loaded: ${hideCredentials(messageOf(error))}`);
  }
  const shape = 'must have the default export { [queue]: destination } or { [queue]: { destination, ...options } }.';
  if (!object.accepts(config)) throw configError(file, shape);
  return Object.entries(config as object).map(([queue, entry]) => {
    const { destination, ...options } = typeof entry?.send === 'function' ? { destination: entry } : (entry ?? {});
    if (typeof destination?.send !== 'function') throw configError(file, shape);
    return { queue, destination, options };
  });
}

function configError(file: string, problem: string): CommandError {
  return new CommandError('ERR_CONFIG', `The config ${file} ${problem}`);
}
