/** Turns the options `url` and `connection` into the client's options. */
import { type NatMap, Redis, type RedisOptions } from 'ioredis';
import { kindOf, messageOf } from '../../base/errors.js';
import {
  callable,
  checkOptions,
  checkValue,
  either,
  integer,
  invalidOption,
  object,
  rule,
} from '../../base/options.js';
import { BlockedError, UnreachableError } from '../contract.js';

export type NodeAddress = Readonly<{ host: string; port: number }>;

/** The arguments of ioredis's `new Cluster(nodes, { redisOptions, natMap })`. */
export interface RedisClusterConnection {
  /** One or more nodes to start from. */
  cluster: readonly NodeAddress[];
  redisOptions?: RedisOptions;
  natMap?: NatMap;
}

/** ioredis's options for one server or for Sentinel, or a Cluster. */
export type RedisConnection = RedisOptions | RedisClusterConnection;

export interface AddressOptions {
  /** `redis://user:password@host:port/db`, `rediss://` for TLS, or the path of a Unix socket. */
  url?: string;
  /** Adds to `url` or stands in for it. A function is called for each new connection, so credentials may change. */
  connection?: RedisConnection | (() => RedisConnection | Promise<RedisConnection>);
}

export interface Address {
  readonly options: RedisOptions;
  readonly cluster?: readonly NodeAddress[];
}

export const ADDRESS_RULES = {
  url: rule(
    'a redis:// or rediss:// URL, or the absolute path of a socket',
    (value) => typeof value === 'string' && /^(rediss?:\/\/|\/)/.test(value),
  ),
  connection: either(object, callable),
};

const CLUSTER_RULES = {
  cluster: rule(
    'a non-empty array of { host, port }',
    (nodes) => Array.isArray(nodes) && nodes.length > 0 && nodes.every((node) => node?.host && node.port),
  ),
  redisOptions: object,
  natMap: either(object, callable),
};

/** Refuses at once what can be checked at once. The result gives the address for each new connection. */
export function addressSource(call: string, { url, connection }: AddressOptions): () => Promise<Address> {
  const base = url === undefined ? undefined : parseUrl(call, url);
  if (typeof connection !== 'function') {
    const address = toAddress(call, base, connection ?? {});
    return async () => address;
  }
  return async () => {
    let given: RedisConnection;
    try {
      given = await connection();
    } catch (error) {
      // Only the kind of error: its text may quote the secret that was being read.
      throw new UnreachableError(`${call}: the connection function threw ${kindOf(error)}.`, { nothingSent: true });
    }
    try {
      return toAddress(call, base, given);
    } catch (error) {
      throw new BlockedError(messageOf(error), { nothingSent: true });
    }
  };
}

function parseUrl(call: string, url: string): RedisOptions {
  try {
    const { options } = new Redis(url, { lazyConnect: true });
    // An unescaped ? or # in a password makes the text before it pass for the host.
    if (url.startsWith('/') || !/[?#].*@/.test(url)) return options;
  } catch {
    // The parser's error holds the whole URL.
  }
  throw invalidOption(`${call}: url cannot be parsed. Escape the user name and password with encodeURIComponent.`);
}

function toAddress(call: string, base: RedisOptions | undefined, connection: RedisConnection): Address {
  checkValue(call, 'connection', connection, object);
  if ('sendCommand' in connection) {
    throw invalidOption(`${call}: connection must be a client's options, not a client.`);
  }
  if ('cluster' in connection) {
    checkOptions(`${call} connection`, connection, CLUSTER_RULES);
    const { cluster, redisOptions, natMap } = connection;
    return { cluster, options: merge(call, base, { ...redisOptions, natMap }) };
  }
  const options = merge(call, base, connection);
  // The client would fall back on localhost, which after a typing mistake is the wrong server.
  if (!(options.host || options.port || options.path || options.sentinels)) {
    throw invalidOption(`${call}: give url, or a connection with host, port, path, sentinels or cluster.`);
  }
  if (options.sentinels && !(options.sentinels.length > 0 && options.name)) {
    throw invalidOption(`${call}: a Sentinel connection needs at least one of sentinels, and the master's name.`);
  }
  return { options };
}

function merge(call: string, base: RedisOptions | undefined, given: RedisOptions): RedisOptions {
  // `tls: undefined` must not undo a rediss:// URL.
  const options = { ...base, ...Object.fromEntries(Object.entries(given).filter(([, value]) => value !== undefined)) };
  // The client takes a db that is not a number for db 0.
  checkValue(call, 'db', Number(options.db ?? 0), integer(0));
  return options;
}
