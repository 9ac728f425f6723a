/** A relay. With `stop`, it sends itself that signal just before or after its nth request for a batch. */
import pg from 'pg';
import { open } from 'spillway';
import { outbox } from 'spillway/postgres';

const { url, table, path, stop, options } = JSON.parse(process.env.INPUT);
const pool = new pg.Pool({ connectionString: url }).on('error', () => {});
let claimCount = 0;

function reach(when) {
  if (when !== stop.when || claimCount !== stop.nth) return;
  console.log('stopping');
  process.kill(process.pid, stop.signal ?? 'SIGKILL');
}

async function query(text, values) {
  if (!/INSERT INTO \S+_claims/.test(text)) return pool.query(text, values);
  claimCount++;
  reach('before');
  const result = await pool.query(text, values);
  reach('after');
  return result;
}

const store = (await open({ path })).on('error', () => {});
(await outbox({ pool: stop ? { query } : pool, table })).relay(store, options);
console.log('ready');
