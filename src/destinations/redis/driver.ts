/** A destination's way to the server that holds its key. */
import type { Redis } from 'ioredis';
import type { Driver } from '../connector.js';
import { type Address, type AddressOptions, parseUrl, type RedisConnection, toAddress } from './address.js';
import { connectClient } from './client.js';
import { ClusterMap } from './cluster.js';
import { type Keys, keysFor, slotOf } from './keys.js';
import { toSendError } from './send-error.js';

/** The sockets that watch for a failover cannot be unreferenced, so they are closed after this long without use. */
const SENTINEL_IDLE_MS = 2000;

export interface KeyClient extends Keys {
  readonly redis: Redis;
  readonly inCluster: boolean;
}

interface KeyOptions extends AddressOptions {
  key: string;
  /** The key on a Cluster, if it differs. A throw refuses the address. */
  clusterKey?(): string;
}

export function redisDriver(
  call: string,
  { url, connection = {}, key: unprefixedKey, clusterKey }: KeyOptions,
): Driver<RedisConnection, Address & { key: string }, KeyClient> {
  const fromUrl = url === undefined ? undefined : parseUrl(call, url);
  const clusterMap = new ClusterMap();
  let lastKeys: Keys | undefined;
  return {
    call,
    url,
    connection,
    toAddress(given) {
      const address = toAddress(call, fromUrl, given);
      const key = (address.cluster && clusterKey?.()) || unprefixedKey;
      return { ...address, key: (address.options.keyPrefix ?? '') + key };
    },

    async connect({ options, cluster, key }, { signal }) {
      const keys = lastKeys?.key === key ? lastKeys : keysFor(key);
      lastKeys = keys;
      const master = cluster && (await clusterMap.findMaster(slotOf(key), cluster, options, signal));
      return { ...keys, inCluster: !!cluster, redis: await connectClient(options, master, signal) };
    },

    socketOf: ({ redis }) => redis.stream,
    idleMs: ({ redis }) => (redis.options.sentinels ? SENTINEL_IDLE_MS : undefined),
    explain: (error) => toSendError(error, 'applied'),
  };
}
