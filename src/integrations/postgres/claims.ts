/**
 * The statements of a relay. A claim says that a batch of messages is on its way into one folder.
 *
 * C1  A claim is on the server's disk before its batch is pushed, and its rows are deleted only by the batch's receipt.
 * C2  A folder has one claim at a time, so its one receipt always tells what became of that.
 * C3  A claim is given up only by its number. A statement that arrives late, from a relay that has timed out or died, can
 *     therefore end no later claim, and by C2 makes none beside one.
 * C4  A claim covers all that its transactions have for that queue, and passes what is left of them on to the folder's
 *     next claim. So no other folder gets a later message of a transaction.
 * C5  Claims change under one lock, which no transaction holds while it waits for its client.
 *
 * Each call is one request and keeps no state in the session, so it works through a pooler. Ids commit out of order, so
 * there is no cursor: every step starts at the first row of its queues.
 */
import type { Arrival } from '../../client/inlet/inlet.js';
import { LOCK_TIMEOUT, literal, SYNC_COMMIT } from '../../destinations/postgres/sql.js';
import { lastRows, type Queryable, type TextRow } from './queryable.js';
import type { Tables } from './tables.js';

export type Claim = Readonly<{ batch: number; folder: string; beat: number }>;
export type Row = Arrival & Readonly<{ id: number }>;
export type Failure = Readonly<{ queue: string; id: number; error: string }>;

export interface Step {
  /** The batch that is safe in the folder. */
  readonly receipt: number;
  /** The folder's claims that the receipt does not name, and those of lost folders, unless their beat has changed. */
  readonly released: readonly Claim[];
  readonly failures: readonly Failure[];
  /** The number of the new claim. Without one, the folder is left with none. */
  readonly batch: number | undefined;
  /** The most rows to claim of each queue. With 0, the queue is left to other folders. */
  readonly counts: ReadonlyMap<string, number>;
}

export const QUEUES_PER_LOOK = 100;
/** A batch ends with the message that passes this. */
const BATCH_BYTES = 2 ** 20;
/** About what a message takes in the store, beside its body and options. */
const ROW_BYTES = 48;

/** These tables fill and empty far faster than their statistics follow, and only the indexes are right at every size. */
const USE_INDEXES = 'SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL jit = off';

/** Fails, with these words, on a wrapped client that the application has in a transaction. A step would commit that. */
const OUTSIDE_TRANSACTION = `CASE WHEN now() <> statement_timestamp()
  THEN current_setting('a relay needs a pool, and was given a client that is in a transaction') END`;

export class Claims {
  /** For each request. */
  timeoutMs = 0;
  readonly #pool: Queryable;
  readonly #tables: Tables;
  readonly #folder: string;
  readonly #maxMessageBytes: number;
  /** C5. Each statement after it sees all that earlier holders have committed. */
  readonly #lock: string;

  constructor(pool: Queryable, tables: Tables, folder: string, maxMessageBytes: number) {
    this.#pool = pool;
    this.#tables = tables;
    this.#folder = folder;
    this.#maxMessageBytes = maxMessageBytes;
    this.#lock = `SET TRANSACTION ISOLATION LEVEL READ COMMITTED; ${LOCK_TIMEOUT}; ${USE_INDEXES};
      SELECT pg_advisory_xact_lock(${tables.claimLock}), ${SYNC_COMMIT}, ${OUTSIDE_TRANSACTION}`;
  }

  /** Much cheaper than a look, for a relay that polls. */
  async hasMessages(): Promise<boolean> {
    const first = `SELECT FROM ${this.#tables.messages} WHERE error IS NULL ORDER BY queue LIMIT 1`;
    return (await this.#query(first)).length > 0;
  }

  /** The next queues that have messages, in the order of their names, and all claims. */
  async look(after: string | undefined): Promise<{ queues: string[]; claims: Claim[] }> {
    const { messages, claims } = this.#tables;
    const first = (condition: string): string =>
      `(SELECT queue FROM ${messages} WHERE error IS NULL AND ${condition} ORDER BY queue LIMIT 1)`;
    const rows = await this.#query(`${USE_INDEXES};
      WITH RECURSIVE names (name) AS (
        SELECT ${first(after === undefined ? 'true' : `queue > ${literal(after)}`)}
        UNION ALL SELECT ${first('queue > name')} FROM names WHERE name IS NOT NULL)
      (SELECT name, NULL AS batch, NULL AS beat FROM names WHERE name IS NOT NULL LIMIT ${QUEUES_PER_LOOK})
      UNION ALL SELECT folder, batch::text, beat::text FROM ${claims} WHERE batch > 0`);
    // A claim has a row for each of its queues.
    const byBatch = new Map(rows.filter(({ batch }) => batch !== null).map((row) => [row.batch, row]));
    return {
      queues: rows.filter(({ batch }) => batch === null).map(({ name }) => name),
      claims: [...byBatch.values()].map(({ name, batch, beat }) => ({ folder: name, batch: +batch, beat: +beat })),
    };
  }

  /** Ends claims, makes a new one and returns its rows, in the order of their pushes. */
  async step({ receipt, released, failures, batch, counts }: Step): Promise<Row[]> {
    const { messages, claims } = this.#tables;
    const isEnded = [
      `batch = ${receipt}`,
      ...released.map((claim) =>
        claim.folder === this.#folder ? `batch = ${claim.batch}` : `(batch, beat) = (${claim.batch}, ${claim.beat})`,
      ),
    ].join(' OR ');
    const end = `DELETE FROM ${claims} WHERE ${isEnded}`;
    const statements = [
      this.#lock,
      `DELETE FROM ${messages} WHERE ctid = ANY (ARRAY(SELECT place FROM ${this.#claimed(receipt, 'ctid AS place')}))`,
      ...failures.map(
        ({ queue, id, error }) => `UPDATE ${messages} SET error = ${literal(toAscii(error))}
          WHERE error IS NULL AND queue = ${literal(queue)} AND id = ${id}`,
      ),
    ];
    if (batch === undefined) return this.#query([...statements, end].join(';')).then(() => []);
    // C5: this commits all before it, so that the lock is free while the rows travel. Had `BEGIN` come first, an error
    // would leave the connection in a failed transaction.
    statements.push(this.#claim(end, isEnded, batch, counts), 'BEGIN; COMMIT', USE_INDEXES, this.#read(batch));
    return (await this.#query(statements.join(';'))).flatMap(rowsOf).sort((left, right) => left.id - right.id);
  }

  /** Shows other relays that this folder is not lost. Returns the batches that it still has a claim on. */
  async beat(timeoutMs: number): Promise<number[]> {
    const rows = await lastRows(
      this.#pool,
      `${this.#lock}; UPDATE ${this.#tables.claims} SET beat = beat + 1
      WHERE batch > 0 AND folder = ${literal(this.#folder)} RETURNING batch::text`,
      timeoutMs,
    );
    return rows.map(({ batch }) => Number(batch));
  }

  #claim(end: string, isEnded: string, batch: number, counts: Step['counts']): string {
    const { messages, claims } = this.#tables;
    const folder = literal(this.#folder);
    const names = `ARRAY[${[...counts.keys()].map(literal)}]::text[]`;
    const numbers = `ARRAY[${[...counts.values()]}]::int[]`;
    return `WITH ended AS (${end} RETURNING folder, queue, xids),
      others AS (SELECT folder, queue, ids, xids FROM ${claims} WHERE batch > 0 AND NOT (${isEnded})),
      wanted (name, count) AS (SELECT unnest(${names}), unnest(${numbers})),
      free AS (
        SELECT name, count, id, xid, size, row_number() OVER (PARTITION BY name ORDER BY id) AS place
        FROM wanted, LATERAL (
          SELECT id, xid, ${ROW_BYTES} + octet_length(body) + coalesce(octet_length(options), 0) AS size
          FROM ${messages} WHERE error IS NULL AND queue = name ORDER BY id
          LIMIT count + (SELECT coalesce(sum(cardinality(ids)), 0) FROM others WHERE queue = name)) head
        WHERE (name, xid) NOT IN (SELECT queue, unnest(xids) FROM others)),
      taken AS (
        SELECT name, id, xid FROM (
          SELECT name, id, xid, sum(size) OVER (ORDER BY place, id) - size AS before FROM free WHERE place <= count) sized
        WHERE before < ${BATCH_BYTES}
        UNION ALL SELECT queue, NULL, one FROM ended, unnest(xids) one
        WHERE folder = ${folder} AND queue NOT IN (SELECT name FROM wanted WHERE count = 0) AND (
          SELECT error IS NULL FROM ${messages} WHERE xid = one AND queue = ended.queue ORDER BY id DESC LIMIT 1))
      INSERT INTO ${claims} (batch, queue, folder, ids, xids)
      SELECT ${batch}, name, ${folder}, array_remove(array_agg(id ORDER BY id), NULL), array_agg(DISTINCT xid) FROM taken
      WHERE NOT EXISTS (SELECT FROM others WHERE folder = ${folder}) GROUP BY name`;
  }

  /**
   * A row for each queue, which costs both sides far less than one for each message. A body that the store would refuse
   * stays on the server, and base64 keeps the largest within the length of a string.
   */
  #read(batch: number): string {
    const fits = `octet_length(body) <= ${this.#maxMessageBytes}`;
    return `SELECT claim.queue, array_to_json(array_agg(codec))::text AS codecs, array_to_json(array_agg(options))::text AS options,
        array_agg(id)::text AS ids, array_agg(CASE WHEN ${fits} THEN octet_length(body) ELSE -1 END)::text AS sizes,
        array_agg((1000 * date_part('epoch', (SELECT clock_timestamp()) - pushed_at))::bigint)::text AS ages,
        encode(string_agg(CASE WHEN ${fits} THEN body ELSE '' END, ''), 'base64') AS bodies
      FROM ${this.#claimed(batch, 'id, codec, options, pushed_at, body')} GROUP BY claim.queue`;
  }

  /**
   * A batch's messages. Ids alone do not tell them, since those start again in a table that is made anew.
   * `OFFSET` and `IS TRUE` keep the planner from making joins of it, which could read the whole backlog.
   */
  #claimed(batch: number, columns: string): string {
    const { messages, claims } = this.#tables;
    return `(SELECT queue, ids[1] AS first, ids[cardinality(ids)] AS last FROM ${claims} WHERE batch = ${batch} OFFSET 0) claim,
      LATERAL (
        SELECT ${columns} FROM ${messages} WHERE error IS NULL AND queue = claim.queue
        AND id BETWEEN first AND last
        AND (id IN (SELECT unnest(ids) FROM ${claims} WHERE batch = ${batch})) IS TRUE
        AND (xid IN (SELECT unnest(xids) FROM ${claims} WHERE batch = ${batch})) IS TRUE OFFSET 0) message`;
  }

  #query(text: string): Promise<TextRow[]> {
    return lastRows(this.#pool, text, this.timeoutMs);
  }
}

/** Which a database of any encoding takes. */
function toAscii(text: string): string {
  return text.replace(/[^ -~]/g, '?');
}

/** From one row of `#read`. */
function rowsOf(row: TextRow): Row[] {
  const [ids, sizes, ages] = [row.ids, row.sizes, row.ages].map((list): number[] =>
    JSON.parse(`[${list.slice(1, -1)}]`),
  );
  const [codecs, options] = [JSON.parse(row.codecs), JSON.parse(row.options)];
  const bodies = Buffer.from(row.bodies, 'base64');
  let end = 0;
  return ids.map((id, index) => {
    const start = end;
    end += Math.max(0, sizes[index]);
    const body = sizes[index] < 0 ? undefined : bodies.subarray(start, end);
    return { id, queue: row.queue, codec: codecs[index], body, options: options[index], ageMs: ages[index] };
  });
}
