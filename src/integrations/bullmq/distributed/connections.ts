/** More connections to the server of the user's Queue, for what would block that one or needs other settings. */
import type { Queue, QueueOptions } from 'bullmq';

type Options = Pick<QueueOptions, 'connection' | 'prefix' | 'skipVersionCheck' | 'telemetry'>;

interface Client {
  isCluster?: boolean;
  defineCommand?: unknown;
  duplicate(overrides: object): Client;
  disconnect(): void;
  on(event: 'error', listener: () => void): Client;
}

/** BullMQ's wrapper of a client. */
interface Connection {
  _client: Client;
  extraOptions: { shared: boolean };
  emit(): boolean;
  close(force: boolean): Promise<void>;
}

export interface Connected {
  readonly options: Options;
  /** Call this once whatever got `options` is closed. */
  release(): void;
}

/** `overrides` are options of ioredis. A Cluster, or a client of another library, is used as it is. */
export function connectionLike({ opts }: Queue, overrides: object): Connected {
  const given = opts.connection as unknown as Client;
  const isClient = typeof given.duplicate === 'function';
  const own = isClient && given.defineCommand && !given.isCluster ? given.duplicate(overrides) : undefined;
  own?.on('error', () => {});
  const connection = (own ?? (isClient ? given : { ...given, ...overrides })) as Options['connection'];

  const options: Options = {
    connection,
    prefix: opts.prefix ?? 'bull',
    skipVersionCheck: opts.skipVersionCheck ?? false,
  };
  if (opts.telemetry) options.telemetry = opts.telemetry;
  return { options, release: () => own?.disconnect() };
}

/** BullMQ's own `close` says goodbye to the server, and so waits through an outage. */
export async function closeAtOnce(queue: Pick<Queue, 'backend' | 'closing'>): Promise<void> {
  const [connection] = silence(queue);
  // As `close` would, which also ends the loop of a `QueueEvents`.
  queue.closing ??= connection.close(true);
  await queue.closing.catch(() => {});
}

/**
 * Call this before closing. BullMQ takes its listeners off a connection that may still be connecting, whose error
 * would then be printed or, in BullMQ 5, end the process.
 */
export function silence(queue: Pick<Queue, 'backend'>): Connection[] {
  const { connection, blockingConnection } = (queue.backend ?? queue) as unknown as Record<string, Connection>;
  const all = blockingConnection ? [connection, blockingConnection] : [connection];
  for (const each of all) {
    each.emit = () => false;
    if (!each.extraOptions.shared) each._client.on('error', () => {});
  }
  return all;
}
