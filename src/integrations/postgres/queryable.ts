/** What the outbox takes to reach its server, and how it sends a request there. */
import { clearTimeout, setTimeout } from '../../base/clock.js';
import { deferred } from '../../base/waiting.js';

/** A pool or a client of `pg`, or anything else that runs a statement as they do. */
export interface Queryable {
  query(text: string, values: unknown[]): PromiseLike<unknown>;
}

/** Every column is text, which no parser that the application has set can change. */
export type TextRow = Record<string, string>;

/** One connection of `pg`. Not by `instanceof`, since the application may have another copy of the package. */
export function isClient(pool: Queryable): boolean {
  return 'connectionParameters' in pool;
}

/** The rows of the last statement in `text`, which has no parameters. With `timeoutMs`, it gives up on a silent server. */
export async function lastRows(pool: Queryable, text: string, timeoutMs?: number): Promise<TextRow[]> {
  const results = await (timeoutMs === undefined ? pool.query(text, []) : queryWithin(pool, text, timeoutMs));
  return ([results].flat().at(-1) as { rows?: TextRow[] }).rows ?? [];
}

async function queryWithin(pool: Queryable, text: string, timeoutMs: number): Promise<unknown> {
  // A `pg.Pool` then also drops the silent connection. Anything else may take only a string.
  if ('Client' in pool) return pool.query({ text, query_timeout: timeoutMs } as never, []);
  const late = deferred<never>();
  const timer = setTimeout(() => late.reject(new Error(`No answer in ${timeoutMs} ms`)), timeoutMs).unref();
  try {
    return await Promise.race([pool.query(text, []), late.promise]);
  } finally {
    clearTimeout(timer);
  }
}
