/**
 * A destination's one connection, made on first use. A failure or an abort drops it, so the next call starts afresh:
 * new credentials, the present master, a socket that is not half open. Nothing here retries; the forwarder does that.
 */
import { addAbortListener, setMaxListeners } from 'node:events';
import type { Socket } from 'node:net';
import pLimit from 'p-limit';
import { clearTimeout, queueMicrotask, setTimeout } from '../base/clock.js';
import { kindOf, messageOf } from '../base/errors.js';
import { captureContext, type InContext } from '../base/user-code.js';
import { BlockedError, type Destination, RejectedError, SendError, UnreachableError } from './contract.js';
import { Secrets } from './secrets.js';

const GIVEN_UP = 'the wait was given up';

/** What is particular to one kind of server. */
export interface Driver<Given, Address, Client> {
  /** The function that made the destination, for errors. */
  readonly call: string;
  /** The user's options of these names. A function is called for each new connection. */
  readonly url?: string | undefined;
  readonly connection: Given | (() => Given | Promise<Given>);
  /** Checks `connection` or its result, and lays it over `url`. A throw blocks the forwarder. */
  toAddress(given: Given): Address;
  /**
   * The client must let go of its socket when `lifetime` aborts, and may abort it itself with the error that broke it.
   * Call the user's functions through `inContext`.
   */
  connect(address: Address, lifetime: AbortController, inContext: InContext): Promise<Client>;
  /** Calls share no socket, so the failure or abort of one is its own. `work` must let go when its signal aborts. */
  readonly isolatesCalls?: boolean;
  /** Its one socket, which is to keep the process alive only during a call. One that was closed is replaced. */
  socketOf?(client: Client): Pick<Socket, 'ref' | 'unref' | 'writable'>;
  /** How long to keep a client that no call uses; by default for ever. */
  idleMs?(client: Client): number | undefined;
  /** For a failure that the destination has not turned into a `SendError` itself. By default it is an outage. */
  explain?(error: unknown): SendError;
}

interface Connection<Client> {
  readonly lifetime: AbortController;
  readonly ready: Promise<Client>;
  client?: Client;
  /** More than one if several queues forward to one destination. */
  callCount: number;
  /** One of those queues has closed it while another's call ran. */
  isClosing?: boolean;
  idleTimer?: NodeJS.Timeout;
}

export class Connector<Given, Address, Client> {
  readonly #driver: Driver<Given, Address, Client>;
  readonly #secrets = new Secrets();
  readonly #inTurn = pLimit(1);
  #current: Connection<Client> | undefined;

  /** Throws if the address is bad and that can be told at once. */
  constructor(driver: Driver<Given, Address, Client>) {
    this.#driver = driver;
    this.#secrets.learn(driver.url);
    if (typeof driver.connection !== 'function') this.#toAddress(driver.connection);
  }

  /** Completes a destination: it closes the connection, and nothing that it reports holds a credential. */
  guard<T>(destination: Destination<T>): Destination<T> {
    const rethrow = (error: unknown): never => {
      throw this.#secrets.hideIn(error instanceof SendError ? error : (this.#driver.explain?.(error) ?? error));
    };
    const depth = destination.depth?.bind(destination);
    return {
      ...destination,
      send: (messages, context) => destination.send(messages, this.#secrets.guard(context)).catch(rethrow),
      depth: depth && ((context) => depth(context).catch(rethrow)),
      close: () => {
        if (this.#current) this.#close(this.#current);
        return destination.close?.();
      },
    };
  }

  /**
   * Runs `work` on an open connection. If the connection ends first, this rejects at once with the reason, and does not
   * wait for `work`. A `RejectedError` is about messages, so it alone leaves the connection open.
   */
  async use<Result>(
    signal: AbortSignal,
    work: (client: Client, lifetime: AbortSignal) => Promise<Result>,
  ): Promise<Result> {
    signal.throwIfAborted();
    const connection = this.#acquire();
    const lifetime = this.#driver.isolatesCalls ? newLifetime() : connection.lifetime;
    const ended = lifetime.signal;
    const unlisten = onAbort(signal, () => lifetime.abort(new Error(GIVEN_UP)));
    try {
      const client = connection.client ?? (await untilAborted(connection.ready, ended));
      connection.client = client;
      ended.throwIfAborted();
      this.#driver.socketOf?.(client).ref();
      return await untilAborted(work(client, ended), ended);
    } catch (error) {
      // Not with this error as the reason: what it proves about this call's batch is not true of another's.
      if (!(error instanceof RejectedError)) lifetime.abort(new Error('another call on the connection failed'));
      throw error;
    } finally {
      unlisten();
      this.#release(connection);
    }
  }

  /**
   * As `use`, for a connection that serves one call at a time. A call holds no connection while it waits for its turn, so
   * it neither fails with the call before it, nor ends that one by giving up.
   */
  async useInTurn<Result>(
    signal: AbortSignal,
    work: (client: Client, lifetime: AbortSignal) => Promise<Result>,
  ): Promise<Result> {
    // In an outage all calls share one attempt to connect, and each learns why it failed.
    if (!this.#current?.client || this.#current.lifetime.signal.aborted) await this.use(signal, async () => {});
    return new Promise((resolve, reject) => {
      const unlisten = onAbort(signal, () => reject(new Error(GIVEN_UP)));
      this.#inTurn(() => {
        unlisten();
        return this.use(signal, work);
      }).then(resolve, reject);
    });
  }

  #acquire(): Connection<Client> {
    const last = this.#current;
    if (last?.client && this.#driver.socketOf?.(last.client).writable === false) {
      last.lifetime.abort(new Error('the connection was closed'));
    }
    if (last?.idleTimer) clearTimeout(last.idleTimer);
    if (!this.#current || this.#current.lifetime.signal.aborted) {
      const lifetime = newLifetime();
      this.#current = { lifetime, ready: this.#connect(lifetime, captureContext()), callCount: 0 };
    }
    this.#current.callCount++;
    return this.#current;
  }

  #release(connection: Connection<Client>): void {
    const { client, lifetime } = connection;
    connection.callCount--;
    if (connection.isClosing) this.#close(connection);
    if (connection.callCount > 0 || !client || lifetime.signal.aborted) return;
    this.#driver.socketOf?.(client).unref();
    const idleMs = this.#driver.idleMs?.(client);
    if (idleMs !== undefined) connection.idleTimer = setTimeout(() => lifetime.abort(), idleMs).unref();
  }

  #close(connection: Connection<Client>): void {
    connection.isClosing = true;
    if (connection.callCount === 0) connection.lifetime.abort(new Error('the destination was closed'));
  }

  async #connect(lifetime: AbortController, inContext: InContext): Promise<Client> {
    const { call, connection } = this.#driver;
    let given: Given;
    try {
      given = await inContext(async () =>
        typeof connection === 'function' ? (connection as () => Given)() : connection,
      );
    } catch (error) {
      // Only the kind of error: its text may quote the secret that was being read, which is not known yet.
      throw new UnreachableError(`${call}: the connection function threw ${kindOf(error)}.`, { nothingSent: true });
    }
    let address: Address;
    try {
      address = this.#toAddress(given);
    } catch (error) {
      throw new BlockedError(messageOf(error), { nothingSent: true });
    }
    lifetime.signal.throwIfAborted();
    return inContext(() => this.#driver.connect(address, lifetime, inContext));
  }

  #toAddress(given: Given): Address {
    const address = this.#driver.toAddress(given);
    this.#secrets.learn(address);
    return address;
  }
}

function newLifetime(): AbortController {
  const lifetime = new AbortController();
  // Each call or request listens, and any number of queues may forward to one destination.
  setMaxListeners(Infinity, lifetime.signal);
  return lifetime;
}

function untilAborted<Result>(work: Promise<Result>, signal: AbortSignal): Promise<Result> {
  return new Promise((resolve, reject) => {
    const unlisten = onAbort(signal, () => reject(signal.reason));
    work.then(resolve, reject).then(unlisten);
  });
}

const listenersOf = new WeakMap<AbortSignal, Set<() => void>>();

/** A signal gets one real listener, since adding and removing one for each call costs a tenth of a small send. */
function onAbort(signal: AbortSignal, listener: () => void): () => void {
  const listeners = listenersOf.get(signal) ?? listenTo(signal);
  if (signal.aborted) queueMicrotask(listener);
  listeners.add(listener);
  return () => listeners.delete(listener);
}

function listenTo(signal: AbortSignal): Set<() => void> {
  const listeners = new Set<() => void>();
  listenersOf.set(signal, listeners);
  addAbortListener(signal, () => {
    for (const each of listeners) each();
  });
  return listeners;
}
