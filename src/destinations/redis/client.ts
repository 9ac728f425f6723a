/** One connection to one server. It never retries or resends: the forwarder does that. */
import { addAbortListener } from 'node:events';
import type { Redis, RedisOptions } from 'ioredis';
import * as ioredis from 'ioredis';
import { checkPeer } from '../peers.js';
import type { NodeAddress } from './address.js';

checkPeer('ioredis');

/** How long one Sentinel or Cluster node may take to say where the master is, before the next is asked. */
export const LOOKUP_TIMEOUT_MS = 2000;

const FIXED: RedisOptions = {
  lazyConnect: true,
  disableClientInfo: true,
  retryStrategy: null,
  sentinelRetryStrategy: () => null,
  reconnectOnError: null,
  enableOfflineQueue: false,
  autoResendUnfulfilledCommands: false,
  enableAutoPipelining: false,
  // A hand-over to another connection would part WAIT from the write that it waits for.
  maintNotifications: 'disabled',
  disconnectTimeout: 0,
  maxLoadingRetryTime: 100,
  role: 'master',
  // A deposed master goes on taking writes that it will throw away.
  failoverDetector: true,
  // The prefix is already part of the keys, whose slots depend on it.
  keyPrefix: '',
};

/** The client lives until `lifetime` aborts, which destroys its socket. Abort it after a failure too. */
export async function connectClient(
  options: RedisOptions,
  node: NodeAddress | undefined,
  lifetime: AbortSignal,
): Promise<Redis> {
  lifetime.throwIfAborted();
  const client = new ioredis.Redis({
    sentinelCommandTimeout: LOOKUP_TIMEOUT_MS,
    ...options,
    ...node,
    tls: options.tls,
    ...FIXED,
    // With Sentinel the ready check proves that the server is a master. Elsewhere it only costs an ACL permission.
    enableReadyCheck: !!options.sentinels,
  } as object);
  addAbortListener(lifetime, () => {
    client.disconnect();
    client.stream?.destroy();
  });
  // The cause comes only as an event, and a refused SELECT even leaves the client ready, in db 0.
  let firstError: unknown;
  client.on('error', (error) => {
    firstError ??= error;
  });
  try {
    await client.connect();
    // ioredis 5 is ready before AUTH and SELECT are answered. Any answer to this comes after theirs.
    await client.ping().catch((error) => error instanceof ioredis.ReplyError || Promise.reject(error));
  } catch (error) {
    firstError ??= error;
  }
  if (firstError) throw firstError;
  return client;
}
