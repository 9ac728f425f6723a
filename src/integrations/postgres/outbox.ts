/** Pushes that commit with a transaction of the application. */
import { isPromise } from 'node:util/types';
import type { CodecName } from '../../base/message.js';
import { checkOptions, checkValue, integer, invalidOption, oneOf, required, rule } from '../../base/options.js';
import { type Draft, Drafter, type DraftSettings } from '../../client/inlet/draft.js';
import { tooLarge } from '../../client/push/records.js';
import type { ChildlessOptions, PushManyOptions, QueueOrName } from '../../client/push-options.js';
import type { Store } from '../../client/store.js';
import { toSendError } from '../../destinations/postgres/send-error.js';
import { TABLE_NAME } from '../../destinations/postgres/sql.js';
import { STORE } from '../rules.js';
import { isClient, type Queryable } from './queryable.js';
import { type Relay, RelayLoop, type RelayOptions } from './relay.js';
import { CLAIMS_SUFFIX, insertion, openTables, type Tables } from './tables.js';

export interface OutboxOptions {
  /** A pool of `pg`, for creating the tables and for relays. */
  pool: Queryable;
  /** `name` or `schema.name`. Default `'spillway_outbox'`. */
  table?: string;
  /** For a queue that is given by its name. Default `'json'`. */
  codec?: CodecName;
  /** `push` refuses a larger value. Give the same as to `open`. Default 16 MiB. */
  maxMessageBytes?: number;
}

const MiB = 2 ** 20;
/** Half of what the server takes in one statement. */
const STATEMENT_MAX_BYTES = 512 * MiB;
const ROW_BYTES = 24;
/** The server cuts a longer name short. */
const NAME_MAX_BYTES = 63 - CLAIMS_SUFFIX.length;

const QUERYABLE = rule(
  "an object with pg's query method",
  (value) => typeof (value as Partial<Queryable> | null | undefined)?.query === 'function',
);
const RULES = {
  pool: required(QUERYABLE),
  table: rule(
    `${TABLE_NAME.expected}, with a name of at most ${NAME_MAX_BYTES} bytes`,
    (value) => TABLE_NAME.accepts(value) && Buffer.byteLength(String(value).replace(/.*\./s, '')) <= NAME_MAX_BYTES,
  ),
  codec: oneOf('json', 'msgpack', 'raw'),
  maxMessageBytes: integer(1, 256 * MiB),
};

/** Opens the outbox of a database, and creates its tables if they are missing. */
export async function outbox(options: OutboxOptions): Promise<Outbox> {
  checkOptions('outbox', options, RULES);
  const { pool, table = 'spillway_outbox', codec = 'json', maxMessageBytes = 16 * MiB } = options;
  const tables = await openTables(pool, table).catch((error) => {
    throw toSendError(error, false);
  });
  return new Outbox(pool, tables, { codec, maxMessageBytes });
}

export class Outbox {
  readonly #pool: Queryable;
  readonly #tables: Tables;
  readonly #settings: DraftSettings;
  readonly #relays = new Set<RelayLoop>();

  /** @internal Use `outbox`. */
  constructor(pool: Queryable, tables: Tables, settings: DraftSettings) {
    this.#pool = pool;
    this.#tables = tables;
    this.#settings = settings;
  }

  /** Adds a message to the transaction that `client` is in. A bad value or option is refused before anything is sent. */
  async push<T>(client: Queryable, queue: QueueOrName<T>, value: T, options?: ChildlessOptions): Promise<void> {
    checkValue('box.push', 'client', client, QUERYABLE);
    const drafter = new Drafter('box.push', queue, this.#settings);
    await this.#insert(client, drafter.queue, [drafter.draft('box.push', value, options)]);
  }

  /** The same for many, in one statement. `options` holds for all, or is a function that gives each its own. */
  async pushMany<T>(
    client: Queryable,
    queue: QueueOrName<T>,
    values: readonly T[],
    options?: PushManyOptions<T>,
  ): Promise<void> {
    const call = 'box.pushMany';
    checkValue(call, 'client', client, QUERYABLE);
    checkValue(call, 'values', values, rule('an array', Array.isArray));
    const drafter = new Drafter(call, queue, this.#settings);
    if (typeof options !== 'function' && options?.dedupeKey !== undefined && values.length > 1)
      throw invalidOption(`${call}: with one dedupeKey for all ${values.length} values, only one would be kept.`);
    let sizeBytes = 0;
    const drafts = Array.from(values, (value, index) => {
      const own = typeof options === 'function' ? options(value, index) : options;
      if (isPromise(own)) throw invalidOption(`${call}: the function must return options, not a promise.`);
      const draft = drafter.draft(`${call}, value ${index}`, value, own);
      sizeBytes += ROW_BYTES + draft.body.length + Buffer.byteLength(draft.options ?? '');
      if (sizeBytes > STATEMENT_MAX_BYTES) throw tooLarge(`One ${call} takes ${STATEMENT_MAX_BYTES} bytes at most`);
      return draft;
    });
    if (drafts.length > 0) await this.#insert(client, drafter.queue, drafts);
  }

  /** Moves committed messages into `store`, until it or the store is closed. Any number of processes and machines may. */
  relay(store: Store, options: RelayOptions = {}): Relay {
    checkValue('relay', 'store', store, STORE);
    // A request of the relay's would fail the transaction that it fell into, and the `COMMIT` of that would not say so.
    if (isClient(this.#pool))
      throw invalidOption('relay: give outbox a pool, not one client, which never reconnects. A pool of one will do.');
    if (!this.#tables.givesLastRows)
      throw invalidOption(
        "relay: the pool's query must resolve with what pg's does, which can be an array of results.",
      );
    const relay: RelayLoop = new RelayLoop(this.#pool, this.#tables, store, options, () => this.#relays.delete(relay));
    this.#relays.add(relay);
    return relay;
  }

  async #insert(client: Queryable, queue: string, drafts: readonly Draft[]): Promise<void> {
    await client.query(...insertion(this.#tables, queue, drafts));
    for (const relay of this.#relays) relay.expectCommit();
  }
}
