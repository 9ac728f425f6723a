/** The beanstalkd destination. */

import { wallMs } from '../../base/clock.js';
import { messageOf } from '../../base/errors.js';
import type { Message } from '../../base/message.js';
import { callable, checkOptions, either, integer, invalidOption, oneOf, required, rule } from '../../base/options.js';
import { hostAndPort, urlMatching } from '../address.js';
import { Connector } from '../connector.js';
import { BlockedError, type Destination, RejectedError, SendError, UnreachableError } from '../contract.js';
import { bodyOf } from '../prepare.js';
import { type Address, BeanstalkdClient } from './client.js';

export type BeanstalkdConnection = Address;

export interface BeanstalkdOptions<T = unknown> {
  /** `beanstalkd://host:11300`. */
  url?: string;
  /** In place of `url`: `{ host, port }`, or `{ path }` for a Unix socket. A function is called for each connection. */
  connection?: BeanstalkdConnection | (() => BeanstalkdConnection | Promise<BeanstalkdConnection>);
  tube: string;
  /** The beanstalkd priority of a message of priority 0. The message's own is added to it. Default: 1024. */
  basePriority?: number;
  /** How long a worker may hold a job, rounded up to seconds. Default: 60,000. */
  timeToRunMs?: number;
  /** Where a delayed message waits: in beanstalkd (default), which counts whole seconds, or in the store. */
  delay?: 'broker' | 'local';
  /** The body. Default: `message.bytes`. */
  encode?(message: Message<T>): string | Uint8Array;
}

const UINT32_MAX = 2 ** 32 - 1;
const BATCH_SIZE = 500;
const TOO_BIG = "The message is larger than beanstalkd's limit. Raise that with -z, then retry the dead letters.";

const address = rule('{ host, port } or { path }', (value) => {
  const { host, port = 0, path, ...unknown } = Object(value);
  return typeof (host ?? path) === 'string' && integer(0, 65_535).accepts(port) && Object.keys(unknown).length === 0;
});
const tubeName = rule('1 to 200 letters, digits or - + / ; . $ _ ( ), not starting with -', (value) => {
  return typeof value === 'string' && /^(?!-)[\w+/;.$()-]{1,200}$/.test(value);
});
const RULES = {
  url: urlMatching('a URL like beanstalkd://host:11300', /^beanstalkd:\/\/[^/@?#]+\/?$/),
  connection: either(address, callable),
  tube: required(tubeName),
  basePriority: integer(0, UINT32_MAX),
  timeToRunMs: integer(1, UINT32_MAX),
  delay: oneOf('broker', 'local'),
  encode: callable,
};

export function beanstalkd<T = unknown>(given: BeanstalkdOptions<T>): Destination<T> {
  checkOptions('beanstalkd', given, RULES);
  const options = { ...given };
  if ((options.url === undefined) === (options.connection === undefined)) {
    throw invalidOption('beanstalkd: give either url or connection.');
  }
  const connector = new Connector({
    call: 'beanstalkd',
    connection: options.connection ?? hostAndPort(new URL(options.url as string)),
    toAddress(given: Address) {
      if (!address.accepts(given)) throw invalidOption(`beanstalkd: connection must return ${address.expected}.`);
      return given;
    },
    async connect(target, lifetime) {
      const client = new BeanstalkdClient(target, lifetime);
      // Had this failed unseen, the jobs would go to the tube named "default".
      const reply = await client.ask(`use ${options.tube}`);
      if (reply !== `USING ${options.tube}`) throw refusal(reply);
      return client;
    },
  });

  function use<R>(signal: AbortSignal, work: (client: BeanstalkdClient) => Promise<R>, delivered?: string[]) {
    return connector.use(signal, work).catch((error) => {
      if (error instanceof SendError) throw error;
      throw new UnreachableError(`beanstalkd cannot be reached: ${messageOf(error)}`, { delivered });
    });
  }

  return connector.guard({
    send(messages, { signal }) {
      const delivered: string[] = [];
      return use(signal, (client) => putAll(client, messages, options, delivered), delivered);
    },
    depth: ({ signal }) => use(signal, (client) => countReady(client, options.tube)),
    sendEarly: options.delay !== 'local',
    batchSize: BATCH_SIZE,
  });
}

/** Adds to `delivered` as the replies come, since the connection may end before the last. */
async function putAll<T>(
  client: BeanstalkdClient,
  messages: readonly Message<T>[],
  options: BeanstalkdOptions<T>,
  delivered: string[],
): Promise<void> {
  const now = wallMs();
  const rejected = new Map<string, string>();
  let unexpected: string | undefined;
  const putting = messages.map((message) =>
    put(client, message, options, now).then(
      (reply) => {
        if (reply.startsWith('INSERTED ')) delivered.push(message.id);
        else unexpected ??= reply;
      },
      (error) => rejected.set(message.id, messageOf(error)),
    ),
  );
  await Promise.all(putting);
  if (unexpected !== undefined) throw refusal(unexpected, delivered);
  if (rejected.size > 0) throw new RejectedError([...rejected.keys()], rejected, { delivered });
}

/** Resolves to beanstalkd's reply, and rejects if this message can never be sent. */
async function put<T>(client: BeanstalkdClient, message: Message<T>, options: BeanstalkdOptions<T>, now: number) {
  const { basePriority = 1024, timeToRunMs = 60_000, encode } = options;
  const body = bodyOf(message, encode);
  const delaySeconds = message.dueAt > message.enqueuedAt ? Math.max(0, Math.ceil((message.dueAt - now) / 1000)) : 0;
  if (delaySeconds > UINT32_MAX) throw new RangeError("The delay is too long for beanstalkd. Use delay: 'local'.");
  const priority = Math.min(UINT32_MAX, Math.max(0, basePriority + message.priority));
  const reply = await client.ask(
    `put ${priority} ${delaySeconds} ${Math.ceil(timeToRunMs / 1000)} ${body.length}`,
    body,
  );
  if (reply === 'JOB_TOO_BIG') throw new RangeError(TOO_BIG);
  return reply;
}

async function countReady(client: BeanstalkdClient, tube: string): Promise<number> {
  const reply = await client.ask(`stats-tube ${tube}`);
  const count = reply.match(/^current-jobs-ready: (\d+)$/m)?.[1];
  if (count === undefined) throw refusal(reply);
  return Number(count);
}

function refusal(reply: string, delivered: readonly string[] = []): SendError {
  const answered = `beanstalkd answered ${JSON.stringify(reply.slice(0, 40))}`;
  return /^(DRAINING|OUT_OF_MEMORY|INTERNAL_ERROR|BURIED)/.test(reply)
    ? new UnreachableError(`${answered} and takes no jobs for now.`, { delivered })
    : new BlockedError(`${answered}. Check that the address is a beanstalkd's.`, { delivered });
}
