/**
 * Wakes a relay when a transaction with messages commits. A relay that has no bell polls.
 *
 * Transactions that notify commit one at a time in the whole server, so they notify only while a relay sleeps. The sleeper
 * holds an advisory lock, and each push tries to share that until its commit. One that cannot, notifies. One that can keeps
 * all relays from sleeping until it has ended.
 */
import pLimit from 'p-limit';
import type { Client, ClientConfig } from 'pg';
import { performance } from '../../base/clock.js';
import { socketOf } from '../../destinations/postgres/client.js';
import { lastRows, type Queryable } from './queryable.js';
import type { Tables } from './tables.js';

/** `set`: from now on. `heard`: for all that has committed since the last look, by this relay or by another. */
export type Alarm = 'none' | 'set' | 'heard';

type Pool = Readonly<{ Client?: new (config: ClientConfig) => Client; options?: ClientConfig }>;

const TIMEOUT_MS = 5000;
const RECONNECT_MS = 1000;

export class Bell {
  readonly #pool: Pool;
  readonly #tables: Tables;
  readonly #wake: () => void;
  readonly #inTurn = pLimit(1);
  #client: Client | undefined;
  #isListening = false;
  #holdsLock = false;
  #connectAtMs = 0;

  constructor(pool: Queryable, tables: Tables, wake: () => void) {
    this.#pool = pool as Pool;
    this.#tables = tables;
    this.#wake = wake;
  }

  /** Asks to be woken by commits. After `set`, look once more before sleeping. */
  async arm(): Promise<Alarm> {
    const client = this.#client;
    if (!client) this.#connect();
    if (!client || !this.#isListening) return 'none';
    if (this.#holdsLock) return 'heard';
    const { bellLock } = this.#tables;
    const alarm = await this.#ask(
      client,
      `SELECT CASE WHEN pg_try_advisory_lock(${bellLock}) THEN 'set'
        WHEN pg_try_advisory_xact_lock_shared(${bellLock}) THEN 'none' ELSE 'heard' END AS answer`,
    );
    this.#holdsLock = alarm === 'set';
    return (alarm as Alarm | undefined) ?? 'none';
  }

  /** For a relay that is busy, and will look again unasked. */
  disarm(): void {
    if (!this.#client || !this.#holdsLock) return;
    this.#holdsLock = false;
    void this.#ask(this.#client, `SELECT pg_advisory_unlock(${this.#tables.bellLock})`);
  }

  /** The other relays are woken, so that one of them takes the lock. */
  async close(): Promise<void> {
    const client = this.#client;
    this.#connectAtMs = Infinity;
    if (!client) return;
    const { bellLock, channel } = this.#tables;
    if (this.#holdsLock) await this.#ask(client, `SELECT pg_advisory_unlock(${bellLock}), pg_notify('${channel}', '')`);
    this.hangUp();
  }

  hangUp(): void {
    const client = this.#client;
    if (!client) return;
    this.#client = undefined;
    this.#isListening = false;
    this.#holdsLock = false;
    client.end().catch(() => {});
    socketOf(client).destroy();
    this.#wake();
  }

  /** A connection of its own, since one of the pool's would be missing there, and would hold up `pool.end()`. */
  #connect(): void {
    const { Client: PoolsClient, options } = this.#pool;
    if (!PoolsClient || !options || performance.now() < this.#connectAtMs) return;
    this.#connectAtMs = performance.now() + RECONNECT_MS;
    // The pool hides the password from a spread.
    const config = { ...options, password: options.password, connectionTimeoutMillis: TIMEOUT_MS, keepAlive: true };
    const client = new PoolsClient({ ...config, keepAliveInitialDelayMillis: 2 * TIMEOUT_MS });
    // The native client has no socket that could be cut.
    if (!client.connection) return;
    this.#client = client;
    const lose = (): void => void (client === this.#client && this.hangUp());
    client.on('error', lose).on('notification', this.#wake);
    client.connect().then(() => this.#listen(client), lose);
  }

  async #listen(client: Client): Promise<void> {
    const pid = await this.#ask(client, 'SELECT pg_backend_pid()::text AS answer');
    if (pid === undefined) return;
    // A pooler makes up the pid that it gives at the login. `LISTEN` and the lock would stay on a connection that it shares.
    if (Number(pid) !== (client as Client & { processID: number }).processID) return this.close();
    const answer = await this.#ask(client, `LISTEN ${this.#tables.channel}; SELECT 'yes' AS answer`);
    this.#isListening ||= answer !== undefined;
  }

  /** `undefined` if the connection is gone. */
  async #ask(client: Client, text: string): Promise<string | undefined> {
    const rows = await this.#inTurn(() => lastRows(client, text, TIMEOUT_MS)).catch(() => undefined);
    if (client !== this.#client) return undefined;
    if (!rows) this.hangUp();
    return rows?.[0].answer;
  }
}
