/** The PostgreSQL destination. */
import { addAbortListener } from 'node:events';
import type { Socket } from 'node:net';
import pg from 'pg';
import type { Message } from '../../base/message.js';
import { checkOptions, invalidOption, object, required, rule, text } from '../../base/options.js';
import { callSync } from '../../base/user-code.js';
import { Connector } from '../connector.js';
import type { Destination } from '../contract.js';
import { Turns } from '../database.js';
import { Prepared, prepareEach } from '../prepare.js';
import { SizeLimit } from '../size-limit.js';
import { toOwnBytes } from '../utf8.js';
import { CONNECTION_RULE, type PostgresConnection, toAddress, withTlsFiles } from './address.js';
import { type Cell, toArrayParameter, toCell } from './cells.js';
import { insertInParts } from './in-parts.js';
import { isRowFault, isTimeout, isUnanswered, toSendError } from './send-error.js';
import { openTable, type Table } from './table.js';

export type { PostgresConnection };

export interface PostgresOptions<T = unknown> {
  /** `postgres://user:password@host:5432/database`. */
  url?: string;
  /** In place of `url`, or laid over it. A function is called for each connection. */
  connection?: PostgresConnection | (() => PostgresConnection | Promise<PostgresConnection>);
  /** `name` or `schema.name`, in the case that the database has. */
  table: string;
  /** A function for each column. If one throws, that message becomes a dead letter. Default: `id` and `data`. */
  columns?: Readonly<Record<string, (message: Message<T>) => unknown>>;
}

interface Link {
  readonly client: pg.Client;
  readonly turns: Turns;
  table: Table;
}

type Column<T> = (message: Message<T>, type: string) => unknown;

const BATCH_SIZE = 8000;
const KEEP_ALIVE_MS = 10_000;

const RULES = {
  url: text,
  connection: CONNECTION_RULE,
  table: required(
    rule('name or schema.name', (value) => /^[^.\0]+(\.[^.\0]+)?$/.test(value as string) && text.accepts(value)),
  ),
  columns: rule('an object with a function for each column', (value) => {
    const functions = object.accepts(value) ? Object.values(value as object) : [];
    return functions.length > 0 && functions.every((each) => typeof each === 'function');
  }),
};

const DEFAULT_COLUMNS: Readonly<Record<string, Column<unknown>>> = {
  id: (message) => message.id,
  // Stored JSON goes as it is, without being parsed.
  data: (message, type) => (message.codec === 'json' || type === 'bytea' ? message.bytes : message.data),
};

/** Inserts a row for each message, once. */
export function postgres<T = unknown>(options: PostgresOptions<T>): Destination<T> {
  checkOptions('postgres', options, RULES);
  const { url, connection, table: tableName } = options;
  if (url === undefined && connection === undefined) throw invalidOption('postgres: give url or connection.');
  const columns = Object.keys(options.columns ?? DEFAULT_COLUMNS);
  const readers: Column<T>[] = options.columns
    ? Object.entries(options.columns).map(([name, read]) => toReader(`columns.${name}`, read))
    : Object.values(DEFAULT_COLUMNS);
  const prepared = new Prepared<T, { table: Table; arrays: Buffer[] }>();
  const limit = new SizeLimit();
  let lastTable: Table | undefined;

  const connector = new Connector<PostgresConnection, PostgresConnection, Link>({
    call: 'postgres',
    url,
    connection: connection ?? {},
    toAddress: (given) => toAddress(url, given),
    async connect(address, lifetime) {
      const client = await connectClient(await withTlsFiles(address, url), lifetime);
      return { client, turns: new Turns(), table: await openTable(client, tableName, columns) };
    },
    onIdle: ({ client }) => void socketOf(client).unref(),
  });

  function use<Result>(signal: AbortSignal, work: (link: Link) => Promise<Result>): Promise<Result> {
    return connector.use(signal, (link) => {
      socketOf(link.client).ref();
      return link.turns.take(() => work(link));
    });
  }

  function cellsOf(messages: readonly Message<T>[], { types }: Table): Cell[][] {
    const cells = types.map((): Cell[] => []);
    prepareEach(messages, (message) => {
      for (let index = 0; index < types.length; index++) {
        cells[index].push(toCell(readers[index](message, types[index]), types[index]));
      }
    });
    return cells;
  }

  function arraysOf(messages: readonly Message<T>[], table: Table): Buffer[] {
    const ready = prepared.take(messages);
    if (ready?.table === table) return ready.arrays;
    return cellsOf(messages, table).map((cells, index) => toArrayParameter(cells, table.types[index]));
  }

  return connector.guard({
    onceOnly: true,
    batchSize: BATCH_SIZE,

    prepare(messages) {
      if (lastTable) prepared.keep(messages, { table: lastTable, arrays: arraysOf(messages, lastTable) });
    },

    async send(messages, context) {
      const { signal, batch } = context;
      let sentBytes = 0;
      const insert = async (link: Link): Promise<void> => {
        const { client, turns, table } = link;
        lastTable = table;
        const arrays = arraysOf(messages, table);
        // The server goes on waiting for a lock after its client has left, so retries must not line up behind one.
        if (turns.isNew(batch.epoch)) await client.query(table.begin(batch.epoch));
        const mark = [table.name, batch.epoch, batch.number];
        sentBytes = arrays.reduce((sum, { length }) => sum + length, 0);
        if (sentBytes <= limit.maxBytes) {
          try {
            await client.query(table.insertOnce, [...arrays, ...mark]);
            return;
          } catch (error) {
            if (!isRowFault(error, table) && !isTimeout(error)) throw error;
          }
        }
        // A column may have been given a wider type since.
        link.table = await openTable(client, tableName, columns);
        const rows = { ids: messages.map(({ id }) => id), cells: cellsOf(messages, link.table) };
        await insertInParts(client, link.table, rows, mark, limit);
      };
      const unansweredBytes = (error: unknown): number => (isUnanswered(error) ? sentBytes : 0);
      try {
        await limit.watch(context, () => use(signal, insert), unansweredBytes);
      } catch (error) {
        throw toSendError(error, sentBytes > 0);
      }
    },

    depth: ({ signal }) =>
      use(signal, async ({ client, table }) => Number((await client.query(table.count)).rows[0].count)).catch(
        (error) => {
          throw toSendError(error, false);
        },
      ),
  });
}

function toReader<T>(name: string, read: (message: Message<T>) => unknown): Column<T> {
  return (message) => {
    const value = callSync(name, read, message);
    return value instanceof Uint8Array ? toOwnBytes(value) : value;
  };
}

async function connectClient(address: PostgresConnection, lifetime: AbortController): Promise<pg.Client> {
  lifetime.signal.throwIfAborted();
  // Older versions of pg check the certificate of an IP address against "localhost".
  const ssl = address.ssl && { host: address.host, ...Object(address.ssl) };
  const client = new pg.Client({ ...address, ssl, keepAlive: true, keepAliveInitialDelayMillis: KEEP_ALIVE_MS });
  client.on('error', (error) => lifetime.abort(error));
  addAbortListener(lifetime.signal, () => socketOf(client).destroy());
  await client.connect();
  return client;
}

/** Asked for each time, since TLS replaces it. */
function socketOf(client: pg.Client): Socket {
  return client.connection.stream as Socket;
}
