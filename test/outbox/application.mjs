/** Signs users up until it is killed. Every third sign-up is rolled back. */
import { setTimeout as sleep } from 'node:timers/promises';
import pg from 'pg';
import { outbox } from 'spillway/postgres';

const { url, table } = JSON.parse(process.env.INPUT);
const pool = new pg.Pool({ connectionString: url }).on('error', () => {});
pool.on('connect', (client) => client.on('error', () => {}));
const box = await outbox({ pool, table });
console.log('ready');

async function signUp() {
  const client = await pool.connect();
  try {
    await client.query('BEGIN');
    const [{ id }] = (await client.query(`INSERT INTO ${table}_users VALUES (DEFAULT) RETURNING id`)).rows;
    for (const step of ['welcome', 'tips']) await box.push(client, 'jobs', [id, step]);
    await client.query(Math.random() < 1 / 3 ? 'ROLLBACK' : 'COMMIT');
    client.release();
  } catch (error) {
    client.release(true);
    throw error;
  }
}

for (let lanes = 0; lanes < 2; lanes++) {
  (async () => {
    for (;;)
      await signUp().then(
        () => sleep(2),
        () => sleep(20),
      );
  })();
}
