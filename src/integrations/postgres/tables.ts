/** The outbox's two tables: one row for each message, and the claims of relays on batches of them. */
import { createHash } from 'node:crypto';
import type { Draft } from '../../client/inlet/draft.js';
import { toArrayParameter } from '../../destinations/postgres/cells.js';
import { creating, identifier, literal } from '../../destinations/postgres/sql.js';
import { lastRows, type Queryable } from './queryable.js';

export interface Tables {
  /** Both with their schema, so that they do not depend on a transaction's `search_path`. */
  readonly messages: string;
  readonly claims: string;
  /** Tells this outbox from those of other tables, databases and servers, by whichever address it is reached. */
  readonly id: string;
  /** Keys of advisory locks, as SQL. See `claims.ts` and `bell.ts`. */
  readonly claimLock: string;
  readonly bellLock: string;
  readonly channel: string;
  /** Whether the pool gives the rows of a request that has several statements, as a relay's do. Kysely drops them. */
  readonly givesLastRows: boolean;
}

export const CLAIMS_SUFFIX = '_claims';
const INDEX_SUFFIX = '_next';

/** Looks the tables up, and creates them if they are missing. */
export async function openTables(pool: Queryable, table: string): Promise<Tables> {
  const path = table.split('.');
  const name = path[path.length - 1];
  const given = path.map(identifier).join('.');
  const beside = (schema: string, suffix: string): string => `${schema}.${identifier(name + suffix)}`;
  const find = `SELECT relnamespace::regnamespace::text AS schema, current_database()::text AS database,
      (SELECT system_identifier::text FROM pg_control_system()) AS server
    FROM pg_class WHERE oid = to_regclass(${literal(given)})`;
  let [found] = await lastRows(pool, find);
  if (!found) {
    const create = `
      CREATE TABLE IF NOT EXISTS ${given} (
        id bigint GENERATED ALWAYS AS IDENTITY, xid bigint DEFAULT txid_current(), queue text COLLATE "C",
        codec text NOT NULL, body bytea NOT NULL, options text, pushed_at timestamptz NOT NULL DEFAULT clock_timestamp(),
        error text, PRIMARY KEY (xid, queue, id));
      CREATE INDEX IF NOT EXISTS ${identifier(name + INDEX_SUFFIX)} ON ${given} (queue, id) WHERE error IS NULL;
      CREATE TABLE IF NOT EXISTS ${[...path.slice(0, -1), name + CLAIMS_SUFFIX].map(identifier).join('.')} (
        batch bigint, queue text COLLATE "C", folder text NOT NULL, beat bigint NOT NULL DEFAULT 0,
        ids bigint[] NOT NULL, xids bigint[] NOT NULL, PRIMARY KEY (batch, queue))`;
    await lastRows(pool, creating(name, create));
    [found] = await lastRows(pool, find);
  }
  const messages = beside(found.schema, '');
  const claims = beside(found.schema, CLAIMS_SUFFIX);
  // Tables of another shape must fail here, and not inside a transaction of the application.
  const checked = await lastRows(
    pool,
    `EXPLAIN INSERT INTO ${messages} (xid, queue, codec, body, options, pushed_at, error)
      VALUES (NULL, NULL, NULL, NULL, NULL, NULL, NULL); SELECT ${literal(claims)}::regclass`,
  );
  // The locks and the channel belong to one database already, and must stay the same if that is renamed or moved.
  const hash = sha256(messages);
  return {
    messages,
    claims,
    id: sha256(JSON.stringify([found.server, found.database, messages])).toString('hex', 0, 8),
    claimLock: `${hash.readInt32LE(0)}, ${hash.readInt32LE(4) >> 1}`,
    bellLock: `${hash.readInt32LE(0)}, ${hash.readInt32LE(8) >> 1}`,
    channel: `spillway_${hash.toString('hex', 0, 8)}`,
    givesLastRows: checked.length > 0,
  };
}

function sha256(text: string): Buffer {
  return createHash('sha256').update(text).digest();
}

/** One statement that adds the drafts in their order, and has the commit wake a relay that sleeps. */
export function insertion(tables: Tables, queue: string, drafts: readonly Draft[]): [text: string, values: unknown[]] {
  const into = `INSERT INTO ${tables.messages} (queue, codec, body, options)`;
  const ring = `CASE WHEN NOT pg_try_advisory_xact_lock_shared(${tables.bellLock})
    THEN pg_notify('${tables.channel}', '')::text END`;
  if (drafts.length === 1) {
    const [{ codec, body, options }] = drafts;
    return [`${into} VALUES ($1, $2, $3, $4) RETURNING ${ring}`, [queue, codec, body, options]];
  }
  const column = (name: keyof Draft, type: string): Buffer =>
    toArrayParameter(
      drafts.map((draft) => draft[name]),
      type,
    );
  return [
    `WITH added AS (${into} SELECT $1, unnest($2::text[]), unnest($3::bytea[]), unnest($4::text[])) SELECT ${ring}`,
    [queue, column('codec', 'text'), column('body', 'bytea'), column('options', 'text')],
  ];
}
