/** The beanstalkd destination. It is written against the public destination interface, as a user's own would be. */
import { messageOf } from '../../base/errors.js';
import type { Message } from '../../base/message.js';
import { callable, checkOptions, either, integer, invalidOption, oneOf, required, rule } from '../../base/options.js';
import { BlockedError, type Destination, RejectedError, UnreachableError } from '../contract.js';
import { bodyOf } from '../prepare.js';
import { type Address, Link } from './link.js';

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

const url = rule('a URL like beanstalkd://host:11300', (value) => {
  return typeof value === 'string' && /^beanstalkd:\/\/[^/@?#]+\/?$/.test(value) && URL.canParse(value);
});
const address = rule('{ host, port } or { path }', (value) => {
  const { host, port = 0, path, ...unknown } = Object(value);
  return typeof (host ?? path) === 'string' && integer(0, 65_535).accepts(port) && Object.keys(unknown).length === 0;
});
const tubeName = rule('1 to 200 letters, digits or - + / ; . $ _ ( ), not starting with -', (value) => {
  return typeof value === 'string' && /^(?!-)[\w+/;.$()-]{1,200}$/.test(value);
});
const RULES = {
  url,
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
  let current: Link | undefined;

  /** Runs `work` on a connection that uses the tube. An abort destroys the connection, which ends every wait on it. */
  async function useLink<R>(signal: AbortSignal, work: (link: Link) => Promise<R>): Promise<R> {
    const target = current && !current.failure ? undefined : await resolveAddress(options);
    signal.throwIfAborted();
    if (!current || current.failure) current = new Link(target as Address);
    const link = current;
    const abandon = (): void => link.end('the wait was given up');
    signal.addEventListener('abort', abandon);
    try {
      // Had this failed unseen, the jobs would go to the tube named "default".
      const reply = target && (await link.ask(`use ${options.tube}`));
      if (target && reply !== `USING ${options.tube}`) throw refusal(link, reply);
      return await work(link);
    } finally {
      signal.removeEventListener('abort', abandon);
    }
  }

  return {
    send: (messages, { signal }) => useLink(signal, (link) => putAll(link, messages, options)),
    depth: ({ signal }) => useLink(signal, (link) => countReady(link, options.tube)),
    close: () => current?.end('the destination was closed'),
    sendEarly: options.delay !== 'local',
    batchSize: BATCH_SIZE,
  };
}

async function resolveAddress({ url, connection }: Pick<BeanstalkdOptions, 'url' | 'connection'>): Promise<Address> {
  if (url !== undefined) {
    const { hostname, port } = new URL(url);
    return { host: hostname.replace(/^\[|\]$/g, ''), port: Number(port) || undefined };
  }
  const result = typeof connection === 'function' ? await connection() : connection;
  if (!address.accepts(result)) throw new BlockedError(`beanstalkd: connection must return ${address.expected}.`);
  return result as Address;
}

async function putAll<T>(link: Link, messages: readonly Message<T>[], options: BeanstalkdOptions<T>): Promise<void> {
  const now = Date.now();
  const replies = await Promise.allSettled(messages.map((message) => put(link, message, options, now)));
  const delivered: string[] = [];
  const rejected = new Map<string, string>();
  let unexpected: { reply: string | undefined } | undefined;
  for (const [index, result] of replies.entries()) {
    const { id } = messages[index];
    if (result.status === 'rejected') rejected.set(id, messageOf(result.reason));
    else if (result.value?.startsWith('INSERTED ')) delivered.push(id);
    else unexpected ??= { reply: result.value };
  }
  if (unexpected) throw refusal(link, unexpected.reply, delivered);
  if (rejected.size > 0) throw new RejectedError([...rejected.keys()], rejected, { delivered });
}

/** Resolves to beanstalkd's reply, and rejects if this message can never be sent. */
async function put<T>(link: Link, message: Message<T>, options: BeanstalkdOptions<T>, now: number) {
  const { basePriority = 1024, timeToRunMs = 60_000, encode } = options;
  const body = bodyOf(message, encode);
  const delaySeconds = message.dueAt > message.enqueuedAt ? Math.max(0, Math.ceil((message.dueAt - now) / 1000)) : 0;
  if (delaySeconds > UINT32_MAX) throw new RangeError("The delay is too long for beanstalkd. Use delay: 'local'.");
  const priority = Math.min(UINT32_MAX, Math.max(0, basePriority + message.priority));
  const reply = await link.ask(`put ${priority} ${delaySeconds} ${Math.ceil(timeToRunMs / 1000)} ${body.length}`, body);
  if (reply === 'JOB_TOO_BIG') throw new RangeError(TOO_BIG);
  return reply;
}

async function countReady(link: Link, tube: string): Promise<number> {
  const reply = await link.ask(`stats-tube ${tube}`);
  const count = reply?.match(/^current-jobs-ready: (\d+)$/m)?.[1];
  if (count === undefined) throw refusal(link, reply);
  return Number(count);
}

/** Also ends the link: a draining server is about to be replaced, and after any other reply we may be out of step. */
function refusal(link: Link, reply: string | undefined, delivered: readonly string[] = []): Error {
  link.end('an unexpected reply came');
  if (reply === undefined) return new UnreachableError(`beanstalkd cannot be reached: ${link.failure}`, { delivered });
  const answered = `beanstalkd answered ${JSON.stringify(reply.slice(0, 40))}`;
  return /^(DRAINING|OUT_OF_MEMORY|INTERNAL_ERROR|BURIED)/.test(reply)
    ? new UnreachableError(`${answered} and takes no jobs for now.`, { delivered })
    : new BlockedError(`${answered}. Check that the address is a beanstalkd's.`, { delivered });
}
