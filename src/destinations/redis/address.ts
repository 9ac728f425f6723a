/** Turns the options `url` and `connection` into the client's options. */
import type { NatMap, RedisOptions } from 'ioredis';
import * as ioredis from 'ioredis';
import {
  callable,
  checkOptions,
  checkValue,
  either,
  integer,
  invalidOption,
  matching,
  object,
  rule,
} from '../../base/options.js';
import { callSync } from '../../base/user-code.js';
import { withoutUndefined } from '../address.js';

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
  url: matching('a redis:// or rediss:// URL, or the absolute path of a socket', /^(rediss?:\/\/|\/)/),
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

/** How other clients ask for TLS. ioredis would ignore these, and send the password in clear. */
const FOREIGN_TLS_OPTIONS = ['url', 'ssl', 'socket', 'ca'];
const ADDRESS_OPTIONS = ['host', 'port'];

/** Only what the URL says: the client's parser adds all of its defaults, which would override ours. */
export function parseUrl(call: string, url: string): RedisOptions {
  try {
    const { options } = new ioredis.Redis(url, { lazyConnect: true });
    const defaults: Record<string, unknown> = { ...new ioredis.Redis({ lazyConnect: true }).options };
    const said = Object.entries(options).filter(
      ([name, value]) => ADDRESS_OPTIONS.includes(name) || value !== defaults[name],
    );
    // An unescaped ? or # in a password makes the text before it pass for the host, and a / the rest for the db.
    if (/^\/(?!\/)/.test(url) || !/\/\/.*[/?#].*@/.test(url)) {
      return { ...Object.fromEntries(said), ...(url.startsWith('rediss:') && { tls: options.tls || {} }) };
    }
  } catch {
    // The parser's error holds the whole URL.
  }
  throw invalidOption(`${call}: url cannot be parsed. Escape the user name and password with encodeURIComponent.`);
}

export function toAddress(call: string, base: RedisOptions | undefined, connection: RedisConnection): Address {
  checkValue(call, 'connection', connection, object);
  if ('sendCommand' in connection) {
    throw invalidOption(`${call}: connection must be a client's options, not a client.`);
  }
  if ('cluster' in connection) {
    checkOptions(`${call} connection`, connection, CLUSTER_RULES);
    const { cluster, redisOptions, natMap } = connection;
    for (const node of cluster) refuseMisplacedTls(call, node, ['tls', ...FOREIGN_TLS_OPTIONS]);
    return { cluster, options: merge(call, base, { ...redisOptions, tls: redisOptions?.tls, natMap }) };
  }
  const options = merge(call, base, connection);
  // The client would fall back on localhost, which after a typing mistake is the wrong server.
  if (!(options.host || options.port || options.path || options.sentinels)) {
    throw invalidOption(`${call}: give url, or a connection with host, port, path, sentinels or cluster.`);
  }
  if (options.sentinels && !(options.sentinels.length > 0 && options.name)) {
    throw invalidOption(`${call}: a Sentinel connection needs at least one of sentinels, and the master's name.`);
  }
  for (const node of options.sentinels ?? []) refuseMisplacedTls(call, node, ['tls', ...FOREIGN_TLS_OPTIONS]);
  return { options };
}

function merge(call: string, base: RedisOptions | undefined, given: RedisOptions): RedisOptions {
  const options = { ...base, ...withoutUndefined(given) };
  // The client takes a db that is not a number for db 0.
  checkValue(call, 'db', Number(options.db ?? 0), integer(0));
  refuseMisplacedTls(call, options, FOREIGN_TLS_OPTIONS);
  const { natMap, enableTLSForSentinelMode, sentinelTLS, sentinelPassword } = options;
  // Whichever setting asks for TLS, no other takes that back.
  const tls = given.tls || base?.tls || (enableTLSForSentinelMode ? sentinelTLS || {} : undefined);
  return {
    ...options,
    tls,
    // Without this, the client ignores `tls` for a master that a Sentinel names.
    enableTLSForSentinelMode: !!tls,
    sentinelTLS: sentinelTLS ?? (sentinelPassword ? (tls as typeof sentinelTLS) : undefined),
    natMap: typeof natMap === 'function' ? (name) => callSync('natMap', natMap, name) : natMap,
  };
}

function refuseMisplacedTls(call: string, options: object, names: readonly string[]): void {
  const name = names.find((each) => Reflect.get(Object(options), each));
  if (!name) return;
  throw invalidOption(
    `${call}: ioredis would ignore ${name} there. Give url beside connection, and tls or sentinelTLS among its options.`,
  );
}
