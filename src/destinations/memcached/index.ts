/** The memcached destination. */
import { unescape as percentDecode } from 'node:querystring';
import pLimit, { type LimitFunction } from 'p-limit';
import { messageOf } from '../../base/errors.js';
import type { Message } from '../../base/message.js';
import {
  callable,
  checkOptions,
  either,
  integer,
  invalidOption,
  matching,
  object,
  required,
  text,
} from '../../base/options.js';
import { hostAndPort, urlMatching, withoutUndefined } from '../address.js';
import { type Body, roomFor, sizeOf } from '../byte-writer.js';
import { Connector } from '../connector.js';
import { type Destination, RejectedError, UnreachableError } from '../contract.js';
import { idsOf, prepareEach, preparing, toBody } from '../prepare.js';
import { partsWithin, SizeLimit } from '../size-limit.js';
import { type Address, MemcachedClient } from './client.js';
import { CounterQueue } from './queue.js';
import { admit } from './server.js';

export type MemcachedConnection = Address;

export interface MemcachedOptions<T = unknown> {
  /** `memcached://host:11211`, with `user:password@` for a server that was started with `-Y`. */
  url?: string;
  /** Adds to `url` or stands in for it; `path` is a Unix socket's. A function is called for each connection. */
  connection?: MemcachedConnection | (() => MemcachedConnection | Promise<MemcachedConnection>);
  /** What the queue's keys begin with. */
  key: string;
  /** The value. Default: `message.bytes`. */
  encode?(message: Message<T>): string | Uint8Array;
}

interface Session {
  readonly client: MemcachedClient;
  readonly queue: CounterQueue;
  readonly valueMaxBytes: number;
  /** Queues that share the destination would otherwise poll for each other's lock. */
  readonly inTurn: LimitFunction;
}

const BATCH_SIZE = 8000;
const SLOT_DIGITS_MAX = 16;
/** About what the command that stores a value takes, beside the key. */
const COMMAND_BYTES = 32;

const RULES = {
  url: urlMatching('a URL like memcached://host:11211', /^memcached:\/\/[^/?#]+\/?$/),
  connection: either(object, callable),
  // With a digit at the end, slot 1 of "jobs1" would be slot 11 of "jobs".
  key: required(matching('1 to 230 ASCII characters, with no space and no digit at the end', /^[!-~]{1,230}(?<!\d)$/)),
  encode: callable,
};
const ADDRESS_RULES = { host: text, port: integer(1, 65_535), path: text, username: text, password: text };

/** Appends each message to a queue of two counters, on a server that does not evict. */
export function memcached<T = unknown>(options: MemcachedOptions<T>): Destination<T> {
  checkOptions('memcached', options, RULES);
  const { url, connection = {}, key, encode } = options;
  const connector = new Connector<Address, Address, Session>({
    call: 'memcached',
    url,
    connection,
    toAddress: (given) => toAddress(url, given),
    async connect(address, lifetime) {
      const client = new MemcachedClient(address, lifetime);
      const valueMaxBytes = (await admit(client, address)) - key.length - SLOT_DIGITS_MAX;
      return { client, valueMaxBytes, queue: new CounterQueue(client, key), inTurn: pLimit(1) };
    },
    socketOf: ({ client }) => client.socket,
    explain: (error) => new UnreachableError(`memcached cannot be reached: ${messageOf(error)}`),
  });
  const { prepare, take } = preparing<T, Body[]>((batch) => prepareEach(batch, (message) => toBody(message, encode)));
  // The forwarder would soon try a larger batch again, and each cut leaves the queue locked for a second or two.
  const limit = new SizeLimit();
  const extraBytes = key.length + COMMAND_BYTES;

  return connector.guard<T>({
    batchSize: BATCH_SIZE,
    prepare,
    async send(messages, context) {
      const { signal, confirm } = context;
      const values = take(messages);
      let hasBegun = false;
      const append = async ({ queue, valueMaxBytes, inTurn }: Session, lifetime: AbortSignal): Promise<void> => {
        const tooLarge = idsOf(messages.filter((_, index) => sizeOf(values[index]) > valueMaxBytes));
        if (tooLarge.length > 0) {
          const reason = `The message is above the ${valueMaxBytes} bytes that memcached takes. Raise its -I, then retry it.`;
          throw new RejectedError(tooLarge, reason);
        }
        hasBegun = true;
        const sizeAt = (index: number): number => sizeOf(values[index]) + extraBytes;
        for (const [first, partEnd] of partsWithin(limit.maxBytes, values.length, sizeAt)) {
          for (let start = first; start < partEnd; ) {
            const end = start + (await inTurn(() => queue.append(values.slice(start, partEnd), lifetime)));
            if (end > start && end < values.length) confirm(idsOf(messages.slice(start, end)));
            start = end;
          }
        }
      };
      const unansweredBytes = (): number => (hasBegun ? roomFor(values, extraBytes) : 0);
      await limit.watch(context, () => connector.use(signal, append), unansweredBytes);
    },
    depth: ({ signal }) => connector.use(signal, ({ queue }) => queue.depth()),
  });
}

function toAddress(url: string | undefined, given: Address): Address {
  checkOptions('memcached connection', given, ADDRESS_RULES);
  const address = { ...(url && parseUrl(new URL(url))), ...withoutUndefined(given) };
  if (!address.host && !address.path) throw invalidOption('memcached: give url, or a connection with host or path.');
  return address;
}

function parseUrl(url: URL): Address {
  return { ...hostAndPort(url), username: percentDecode(url.username), password: percentDecode(url.password) };
}
