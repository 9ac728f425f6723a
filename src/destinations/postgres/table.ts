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
import { type Cell, hasDefaults, toArrayParameter } from './cells.js';
import { creating, identifier, LOCK_TIMEOUT, literal, SYNC_COMMIT } from './sql.js';

export interface Table {
  /** Without its schema, as the marks name it. */
  readonly name: string;
  /** The type of each of the user's columns. */
  readonly types: readonly string[];
  /** The other columns that neither a default, an expression nor a trigger can fill. */
  readonly unfilled: readonly string[];
  readonly count: string;
  /** Takes a list of cells for each column. Call it in a transaction, and first with no rows, which checks the types. */
  insert(cells: readonly (readonly Cell[])[]): Promise<void>;
  /** Takes the table's name, the epoch and the number. Returns a row unless that batch was applied. */
  readonly mark: string;
  /** Both in one statement. Takes an array for each column, and then the parameters of `mark`. */
  readonly insertOnce: string;
  /** Deletes old marks, and fails unless the locks that a batch of this epoch needs are free. */
  begin(epoch: string): string;
}

const PARAMETERS_MAX = 65_535;
/** Bits of `pg_trigger.tgtype`. */
const BEFORE_INSERT_ROW = 7;

/** A cast to `varchar(5)`, or to a domain over it, would cut a longer text short. So these are the bare base types. */
const DESCRIBE = `
  WITH RECURSIVE base (name, declared, type, has_default) AS (
    SELECT attname, atttypid, atttypid, atthasdef FROM pg_attribute
    WHERE attrelid = $1::text::regclass AND attnum > 0 AND NOT attisdropped
    UNION ALL SELECT name, declared, typbasetype, has_default FROM base JOIN pg_type ON oid = type WHERE typtype = 'd')
  SELECT name::text, declared::text, format_type(type, -1) AS type,
    relname::text AS relation, relnamespace::regnamespace::text AS schema,
    (SELECT 'yes' FROM pg_class marks WHERE (marks.relnamespace, marks.relname) = (own.relnamespace, 'spillway_marks')) AS marked,
    (SELECT 'yes' WHERE has_default OR EXISTS (
      SELECT FROM pg_trigger WHERE tgrelid = own.oid AND tgtype & ${BEFORE_INSERT_ROW} = ${BEFORE_INSERT_ROW})) AS filled
  FROM base JOIN pg_type ON pg_type.oid = type, pg_class own WHERE typtype <> 'd' AND own.oid = $1::text::regclass`;

type Described = Record<'name' | 'declared' | 'type' | 'relation' | 'schema', string> &
  Record<'marked' | 'filled', 'yes' | null>;

/** Looks the table up, and creates the marks' table if it is missing. */
export async function openTable(
  client: Client,
  path: readonly string[],
  columns: readonly string[],
  onConflict: 'ignore' | undefined,
): Promise<Table> {
  const { rows } = await client.query<Described>(DESCRIBE, [path.map(identifier).join('.')]);
  const described = columns.map((column) => {
    const found = rows.find(({ name }) => name === column);
    if (found) return found;
    const problem = `The PostgreSQL table ${quote(path.join('.'))} has no column ${quote(column)}.`;
    throw new BlockedError(`${problem} Add it, or name the table's own in columns.`, { nothingSent: true });
  });
  const types = described.map(({ type }) => type);
  const [{ relation, schema, marked }] = rows;
  const target = `${schema}.${identifier(relation)}`;
  const marks = `${schema}.spillway_marks`;
  if (!marked) {
    const create = `CREATE TABLE IF NOT EXISTS ${marks} (
      target text, epoch text, number bigint NOT NULL, used_at timestamptz NOT NULL, PRIMARY KEY (target, epoch))`;
    await client.query(creating('spillway_marks', create));
  }

  const into = `INSERT INTO ${target} (${columns.map(identifier).join(', ')})`;
  const orIgnore = onConflict ? 'ON CONFLICT DO NOTHING' : '';
  // A cast to a column's former type would round or cut its values. So the statement fails, as if for a bad row, if a
  // type has changed. The server works that out once it has the table's lock, which keeps further changes out.
  const sameTypes = described.map(
    ({ name, declared }) => `pg_typeof((NULL::${target}).${identifier(name)})::oid = '${declared}'`,
  );
  const isUnaltered = `CASE WHEN ${sameTypes.join(' AND ')} THEN 'true' ELSE 'a column was altered' END::boolean`;
  const sentAs = types.map((type) => (type === 'bytea' ? type : 'text'));
  const arrays = types.map((type, index) => `unnest($${index + 1}::${sentAs[index]}[])::${type}`);
  const insertIf = (condition: string): string =>
    `${into} SELECT ${arrays.join(', ')} WHERE ${isUnaltered} AND ${condition} ${orIgnore}`;
  const mark = (...values: string[]): string => `
    INSERT INTO ${marks} AS old (target, epoch, number, used_at) SELECT ${values.join(', ')}, now() FROM ${SYNC_COMMIT}
    ON CONFLICT (target, epoch) DO UPDATE SET number = excluded.number, used_at = excluded.used_at
    WHERE old.number < excluded.number RETURNING 1`;
  const markAfter = (count: number): string =>
    mark(`$${count + 1}::text`, `$${count + 2}::text`, `$${count + 3}::bigint`);

  async function insert(cells: readonly (readonly Cell[])[]): Promise<void> {
    if (!hasDefaults(cells)) {
      const values = types.map((type, index) => toArrayParameter(cells[index], type));
      return void (await client.query(insertIf('true'), values));
    }
    for (let row = 0; row < cells[0].length; ) {
      const lists: string[] = [];
      const values: (Buffer | null)[] = [];
      for (; row < cells[0].length && values.length + types.length <= PARAMETERS_MAX; row++) {
        const items = cells.map(({ [row]: cell }, index) => {
          if (cell === undefined) return 'DEFAULT';
          values.push(cell === null ? null : Buffer.from(cell));
          return `$${values.length}::${sentAs[index]}::${types[index]}`;
        });
        lists.push(`(${items.join()})`);
      }
      await client.query(`${into} VALUES ${lists.join()} ${orIgnore}`, values);
    }
  }

  return {
    name: relation,
    types,
    unfilled: rows.filter(({ name, filled }) => !filled && !columns.includes(name)).map(({ name }) => name),
    count: `SELECT count(*) FROM ${target}`,
    insert,
    mark: markAfter(0),
    insertOnce: `WITH mark AS (${markAfter(types.length)}) ${insertIf('EXISTS (SELECT FROM mark)')}`,
    begin: (epoch) => `${LOCK_TIMEOUT}; EXPLAIN ${into} SELECT ${columns.map(() => 'NULL').join(', ')};
      ${mark(literal(relation), literal(epoch), '-1')};
      DELETE FROM ${marks} WHERE (target, epoch) IN (
        SELECT target, epoch FROM ${marks} WHERE used_at < now() - interval '${MARK_LIFE_DAYS} days'
        AND epoch <> ${literal(epoch)} LIMIT 1000 FOR UPDATE SKIP LOCKED)`,
  };
}
