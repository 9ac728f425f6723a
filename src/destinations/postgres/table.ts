/**
 * The user's table, and the statements that write to it.
 *
 * `spillway_marks`, in the same schema, holds the highest batch number applied for each table and epoch. A batch's rows
 * are inserted only if the same statement raises its mark. The mark's row lock makes a concurrent repeat wait.
 */
import type { Client } from 'pg';
import { quote } from '../../base/text.js';
import { BlockedError } from '../contract.js';
import { MARK_LIFE_DAYS } from '../marks.js';

export interface Table {
  /** Without its schema, as the marks name it. */
  readonly name: string;
  /** The type of each of the user's columns. */
  readonly types: readonly string[];
  /** The other columns that neither a default, an expression nor a trigger can fill. */
  readonly unfilled: readonly string[];
  readonly count: string;
  /** Takes an array for each column. */
  readonly insert: string;
  /** Takes the table's name, the epoch and the number. Returns a row unless that batch was applied. */
  readonly mark: string;
  /** Both in one: the parameters of `insert`, then those of `mark`. */
  readonly insertOnce: string;
  /** Deletes old marks, and fails unless the locks that a batch of this epoch needs are free. */
  begin(epoch: string): string;
}

const LOCK_TIMEOUT = "SET LOCAL lock_timeout = '2s'";
/** Bits of `pg_trigger.tgtype`. */
const BEFORE_INSERT_ROW = 7;

/** A cast to `varchar(5)`, or to a domain over it, would cut a longer text short. So these are the bare base types. */
const DESCRIBE = `
  WITH RECURSIVE base (name, type, has_default) AS (
    SELECT attname, atttypid, atthasdef FROM pg_attribute
    WHERE attrelid = $1::text::regclass AND attnum > 0 AND NOT attisdropped
    UNION ALL SELECT name, typbasetype, has_default FROM base JOIN pg_type ON oid = type WHERE typtype = 'd')
  SELECT name::text, format_type(type, -1) AS type, relname::text AS relation, relnamespace::regnamespace::text AS schema,
    (SELECT 'yes' FROM pg_class marks WHERE (marks.relnamespace, marks.relname) = (own.relnamespace, 'spillway_marks')) AS marked,
    (SELECT 'yes' WHERE has_default OR EXISTS (
      SELECT FROM pg_trigger WHERE tgrelid = own.oid AND tgtype & ${BEFORE_INSERT_ROW} = ${BEFORE_INSERT_ROW})) AS filled
  FROM base JOIN pg_type ON pg_type.oid = type, pg_class own WHERE typtype <> 'd' AND own.oid = $1::text::regclass`;

type Described = Record<'name' | 'type' | 'relation' | 'schema', string> & Record<'marked' | 'filled', 'yes' | null>;

const identifier = (name: string): string => `"${name.replaceAll('"', '""')}"`;

/** Looks the table up, and creates the marks' table if it is missing. */
export async function openTable(client: Client, table: string, columns: readonly string[]): Promise<Table> {
  const { rows } = await client.query<Described>(DESCRIBE, [table.split('.').map(identifier).join('.')]);
  const types = columns.map((column) => {
    const found = rows.find(({ name }) => name === column);
    if (found) return found.type;
    const problem = `The PostgreSQL table ${quote(table)} has no column ${quote(column)}.`;
    throw new BlockedError(`${problem} Add it, or name the table's own in columns.`, { nothingSent: true });
  });
  const [{ relation, schema, marked }] = rows;
  const target = `${schema}.${identifier(relation)}`;
  const marks = `${schema}.spillway_marks`;
  // Two that create it at once would collide in the catalog.
  if (!marked) {
    await client.query(`${LOCK_TIMEOUT}; SELECT pg_advisory_xact_lock(hashtext('spillway_marks'));
      CREATE TABLE IF NOT EXISTS ${marks} (
        target text, epoch text, number bigint NOT NULL, used_at timestamptz NOT NULL, PRIMARY KEY (target, epoch))`);
  }

  const select = (arrayAt: (index: number) => string): string => {
    const values = types.map(
      (type, index) => `unnest(${arrayAt(index)}::${type === 'bytea' ? type : 'text'}[])::${type}`,
    );
    return `INSERT INTO ${target} (${columns.map(identifier).join(', ')}) SELECT ${values.join(', ')}`;
  };
  const mark = (...values: string[]): string => `
    INSERT INTO ${marks} AS old (target, epoch, number, used_at) VALUES (${values.join(', ')}, now())
    ON CONFLICT (target, epoch) DO UPDATE SET number = excluded.number, used_at = excluded.used_at
    WHERE old.number < excluded.number RETURNING 1`;
  const markAfter = (count: number): string => mark(`$${count + 1}`, `$${count + 2}`, `$${count + 3}`);
  const insert = select((index) => `$${index + 1}`);
  return {
    name: relation,
    types,
    unfilled: rows.filter(({ name, filled }) => !filled && !columns.includes(name)).map(({ name }) => name),
    count: `SELECT count(*) FROM ${target}`,
    insert,
    mark: markAfter(0),
    insertOnce: `WITH mark AS (${markAfter(types.length)}) ${insert} WHERE EXISTS (SELECT FROM mark)`,
    begin: (epoch) => `${LOCK_TIMEOUT}; EXPLAIN ${select(() => 'NULL')};
      ${mark(client.escapeLiteral(relation), client.escapeLiteral(epoch), '-1')};
      DELETE FROM ${marks} WHERE (target, epoch) IN (
        SELECT target, epoch FROM ${marks} WHERE used_at < now() - interval '${MARK_LIFE_DAYS} days'
        AND epoch <> ${client.escapeLiteral(epoch)} LIMIT 1000 FOR UPDATE SKIP LOCKED)`,
  };
}
