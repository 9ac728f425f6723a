/** The PostgreSQL destination. */
import type { Client } from 'pg';
import type { Message } from '../../base/message.js';
import { checkOptions, invalidOption, object, oneOf, required, rule, text } from '../../base/options.js';
import { callSync } from '../../base/user-code.js';
import { Connector } from '../connector.js';
import { type Destination, RejectedError } from '../contract.js';
import { Epochs } from '../database.js';
import { idsOf, prepareEach, preparing } from '../prepare.js';
import { SizeLimit } from '../size-limit.js';
import { toOwnBytes } from '../utf8.js';
import { type Address, CONNECTION_RULE, type PostgresConnection, toAddress } from './address.js';
import { type Cell, hasDefaults, sizeOfCell, toArrayParameter, toCell } from './cells.js';
import { connectClient, socketOf } from './client.js';
import { insertInParts } from './in-parts.js';
import { fromServer, isRowFault, isTimeout, isTypeMismatch, toSendError } from './send-error.js';
import { TABLE_NAME } from './sql.js';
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
  /** `'ignore'`: a row whose key is taken counts as delivered. By default its message becomes a dead letter. */
  onConflict?: 'ignore';
}

interface Link {
  readonly client: Client;
  readonly epochs: Epochs;
  table: Table;
  readTable(): Promise<Table>;
}

type Column<T> = (message: Message<T>, type: string) => unknown;

const BATCH_SIZE = 8000;

const RULES = {
  url: text,
  connection: CONNECTION_RULE,
  table: required(TABLE_NAME),
  columns: rule('an object with a function for each column', (value) => {
    const functions = object.accepts(value) ? Object.values(value as object) : [];
    return functions.length > 0 && functions.every((each) => typeof each === 'function');
  }),
  onConflict: oneOf('ignore'),
};

const DEFAULT_COLUMNS: Readonly<Record<string, Column<unknown>>> = {
  id: (message) => message.id,
  // Stored JSON goes as it is, without being parsed.
  data: (message, type) => (message.codec === 'json' || type === 'bytea' ? message.bytes : message.data),
};

/** Inserts a row for each message, once. */
export function postgres<T = unknown>(options: PostgresOptions<T>): Destination<T> {
  checkOptions('postgres', options, RULES);
  const { url, connection, table: tableName, onConflict } = options;
  if (url === undefined && connection === undefined) throw invalidOption('postgres: give url or connection.');
  const columns = Object.keys(options.columns ?? DEFAULT_COLUMNS);
  const readers: Column<T>[] = options.columns
    ? Object.entries(options.columns).map(([name, read]) => toReader(`columns.${name}`, read))
    : Object.values(DEFAULT_COLUMNS);
  const limit = new SizeLimit();
  let lastTable: Table | undefined;
  const { prepare, take } = preparing((messages: readonly Message<T>[]) => {
    return lastTable && { table: lastTable, arrays: arraysOf(messages, lastTable) };
  });

  const connector = new Connector<PostgresConnection, Address, Link>({
    call: 'postgres',
    url,
    connection: connection ?? {},
    toAddress: (given) => toAddress(url, given),
    async connect(address, lifetime) {
      const client = await connectClient(address, lifetime);
      const path = address.schema && !tableName.includes('.') ? [address.schema, tableName] : tableName.split('.');
      const readTable = (): Promise<Table> => openTable(client, path, columns, onConflict);
      return { client, epochs: new Epochs(), table: await readTable(), readTable };
    },
    socketOf: ({ client }) => socketOf(client),
    explain: (error) => toSendError(error, true),
  });

  function cellsOf(messages: readonly Message<T>[], { types }: Table): Cell[][] {
    const cells = types.map((): Cell[] => []);
    prepareEach(messages, (message) => {
      for (let index = 0; index < types.length; index++) {
        cells[index].push(toCell(readers[index](message, types[index]), types[index]));
      }
    });
    return cells;
  }

  /** The parameters of `insertOnce`, if that can take these messages. */
  function arraysOf(messages: readonly Message<T>[], table: Table): Buffer[] | undefined {
    const cells = cellsOf(messages, table);
    return hasDefaults(cells) ? undefined : table.types.map((type, index) => toArrayParameter(cells[index], type));
  }

  return connector.guard({
    onceOnly: true,
    batchSize: BATCH_SIZE,

    prepare,
    async send(messages, context) {
      const { signal, batch } = context;
      let sentBytes = 0;
      const insert = async (link: Link): Promise<void> => {
        const { client, epochs, table } = link;
        lastTable = table;
        // The server goes on waiting for a lock after its client has left, so retries must not line up behind one.
        if (epochs.isNew(batch.epoch)) await client.query(table.begin(batch.epoch));
        const mark = [table.name, batch.epoch, batch.number];
        try {
          const ready = take(messages);
          const arrays = ready?.table === table ? ready.arrays : arraysOf(messages, table);
          sentBytes = arrays?.reduce((sum, { length }) => sum + length, 0) ?? 0;
          if (arrays && sentBytes <= limit.maxBytes) {
            await client.query(table.insertOnce, [...arrays, ...mark]);
            return;
          }
        } catch (error) {
          const isRefusal = error instanceof RejectedError || isRowFault(error, table) || isTypeMismatch(error);
          if (!isRefusal && !isTimeout(error)) throw error;
        }
        // The table may have been altered, and a message is refused only by the table as it is now.
        link.table = await link.readTable();
        const rows = { ids: idsOf(messages), cells: cellsOf(messages, link.table) };
        sentBytes = rows.cells.flat().reduce((sum, cell) => sum + sizeOfCell(cell), 0);
        await insertInParts(client, link.table, rows, mark, limit);
      };
      const unansweredBytes = (error: unknown): number => (fromServer(error) ? 0 : sentBytes);
      try {
        await limit.watch(context, () => connector.useInTurn(signal, insert), unansweredBytes);
      } catch (error) {
        throw toSendError(error, sentBytes > 0);
      }
    },

    depth: ({ signal }) =>
      connector.useInTurn(signal, async ({ client, table }) => Number((await client.query(table.count)).rows[0].count)),
  });
}

function toReader<T>(name: string, read: (message: Message<T>) => unknown): Column<T> {
  return (message) => {
    const value = callSync(name, read, message);
    return value instanceof Uint8Array ? toOwnBytes(value) : value;
  };
}
