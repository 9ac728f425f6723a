/** The pieces of SQL that the destination and the outbox share. */
import pg from 'pg';
import { matching, type Rule } from '../../base/options.js';

export const TABLE_NAME: Rule = matching('name or schema.name', /^[^.\0]+(\.[^.\0]+)?$/);

export const LOCK_TIMEOUT = "SET LOCAL lock_timeout = '2s'";
/** Evaluating this has the transaction synced at its commit. It ends with it, so a pooler's other clients see nothing. */
export const SYNC_COMMIT = `set_config('synchronous_commit',
  coalesce(nullif(current_setting('synchronous_commit'), 'off'), 'on'), true)`;

export function identifier(name: string): string {
  return `"${name.replaceAll('"', '""')}"`;
}

export function literal(text: string): string {
  return pg.Client.prototype.escapeLiteral(text);
}

/** Runs `statements`, each of them `IF NOT EXISTS`, under a lock: two that create one table at once would collide in the catalog. */
export function creating(lockName: string, statements: string): string {
  return `${LOCK_TIMEOUT}; SELECT pg_advisory_xact_lock(hashtext(${literal(lockName)})); ${statements}`;
}
