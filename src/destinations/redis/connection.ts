/**
 * A destination's way to the server that holds its key. It connects when first used. Any failure drops the connection,
 * so the next try starts afresh: new credentials, the present master, a socket that is not half open.
 */
import { addAbortListener } from 'node:events';
import type { Redis } from 'ioredis';
import { messageOf } from '../../base/errors.js';
import { BlockedError } from '../contract.js';
import type { Address } from './address.js';
import { connectClient } from './client.js';
import { ClusterMap } from './cluster.js';
import { type Keys, keysFor, slotOf } from './keys.js';

/** The sockets that watch for a failover cannot be unreferenced, so they are closed after this long without use. */
const SENTINEL_IDLE_MS = 2000;

export interface Link extends Keys {
  readonly client: Redis;
  readonly inCluster: boolean;
}

interface Attempt {
  readonly lifetime: AbortController;
  readonly ready: Promise<Link>;
  link?: Link;
  /** More than one if several queues forward to one destination. */
  users: number;
  idleTimer?: NodeJS.Timeout;
}

export class Connection {
  readonly #key: string;
  readonly #address: () => Promise<Address>;
  readonly #clusterMap = new ClusterMap();
  #keys: Keys | undefined;
  #attempt: Attempt | undefined;

  constructor(key: string, address: () => Promise<Address>) {
    this.#key = key;
    this.#address = address;
  }

  /** Runs `work` on an open connection. An abort destroys the socket, which fails the work. */
  async use<T>(signal: AbortSignal, work: (link: Link) => Promise<T>): Promise<T> {
    signal.throwIfAborted();
    if (this.#attempt?.link && !this.#attempt.link.client.stream.writable) this.close();
    this.#attempt ??= this.#start();
    const attempt = this.#attempt;
    const onAbort = addAbortListener(signal, () => this.#drop(attempt));
    attempt.users++;
    clearTimeout(attempt.idleTimer);
    try {
      attempt.link = await attempt.ready;
      attempt.link.client.stream.ref();
      return await work(attempt.link);
    } catch (error) {
      this.#drop(attempt);
      if (attempt.link?.inCluster || !messageOf(error).startsWith('MOVED ')) throw error;
      const advice = 'This Redis is a Cluster. Give its nodes as connection: { cluster: [{ host, port }] }.';
      throw new BlockedError(advice, { nothingSent: true });
    } finally {
      onAbort[Symbol.dispose]();
      if (--attempt.users === 0 && attempt === this.#attempt) this.#rest(attempt);
    }
  }

  /** A later `use` connects again. */
  close(): void {
    if (this.#attempt) this.#drop(this.#attempt);
  }

  #start(): Attempt {
    const lifetime = new AbortController();
    const ready = new Promise<Link>((resolve, reject) => {
      // The user's function or a silent Sentinel may take any time.
      addAbortListener(lifetime.signal, () => reject(new Error('the connection was given up before it was ready')));
      this.#connect(lifetime.signal).then(resolve, reject);
    });
    return { lifetime, ready, users: 0 };
  }

  async #connect(lifetime: AbortSignal): Promise<Link> {
    const { options, cluster } = await this.#address();
    const key = (options.keyPrefix ?? '') + this.#key;
    if (this.#keys?.key !== key) this.#keys = keysFor(key);
    const keys = this.#keys;
    const master = cluster && (await this.#clusterMap.findMaster(slotOf(key), cluster, options, lifetime));
    return { ...keys, inCluster: !!cluster, client: await connectClient({ ...options, ...master }, lifetime) };
  }

  /** An idle connection does not keep the process alive. */
  #rest(attempt: Attempt): void {
    const client = attempt.link?.client;
    client?.stream.unref();
    if (client?.options.sentinels) attempt.idleTimer = setTimeout(() => this.#drop(attempt), SENTINEL_IDLE_MS).unref();
  }

  #drop(attempt: Attempt): void {
    if (attempt === this.#attempt) this.#attempt = undefined;
    clearTimeout(attempt.idleTimer);
    attempt.lifetime.abort();
  }
}
