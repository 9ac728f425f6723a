/** Job queues that commit with a PostgreSQL transaction, behind one interface. The peers batch all that they can. */
import { createRequire } from 'node:module';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Pool, PoolClient } from 'pg';
import type { Visit } from '../harness/messages.js';
import type { Contender, Context } from '../harness/row.js';
import { openQueue, QUEUE } from './spillway.js';

export interface OpenOutbox {
  add(client: PoolClient, value: unknown): Promise<unknown>;
  /** By the fastest means. */
  addAll(client: PoolClient, values: unknown[]): Promise<unknown>;
  /** Resolves once the outcome of every job that has run is recorded. */
  recorded(): Promise<unknown>;
  /** Forgets finished jobs, as the server's upkeep would in time. */
  reset(): Promise<unknown>;
}

export interface TransactionalQueue extends Pick<Contender, 'name' | 'guarantee' | 'needs'> {
  /** With a worker that is running. */
  open(context: Context, pool: Pool, handle: Visit): Promise<OpenOutbox>;
}

const BATCH_SIZE = 1000;
const loadPeer = createRequire(new URL('../../../bench/postgres/', import.meta.url));

async function untilNone(pool: Pool, rows: string): Promise<void> {
  while ((await pool.query(`SELECT FROM ${rows} LIMIT 1`)).rows.length > 0) await sleep(5);
}

export const spillwayOutbox: TransactionalQueue = {
  name: 'Spillway `outbox`, `consume`',
  guarantee: 'once into the store, then at least once; synced to disk in both',
  needs: ['postgres'],
  async open(context, pool, handle) {
    const box = await (await import('spillway/postgres')).outbox({ pool });
    const { store, queue } = await openQueue(context);
    queue.consume(async (job) => handle(job.data), { concurrency: 10 });
    box.relay(store);
    return {
      add: (client, value) => box.push(client, QUEUE, value),
      addAll: (client, values) => box.pushMany(client, QUEUE, values),
      recorded: () => Promise.all([queue.onEmpty(), untilNone(pool, 'spillway_outbox')]),
      reset: () => pool.query('VACUUM ANALYZE spillway_outbox, spillway_outbox_claims'),
    };
  },
};

export const pgBoss: TransactionalQueue = {
  name: 'pg-boss, batches of 1,000',
  guarantee: 'at least once; synced to disk',
  needs: ['postgres', 'postgres-peers'],
  async open({ postgresUrl, defer }, pool, handle) {
    const { PgBoss } = loadPeer('pg-boss');
    const boss = new PgBoss({ connectionString: postgresUrl, useListenNotify: true, idleTimeoutMillis: 0 });
    await boss.start();
    defer(() => boss.stop({ graceful: false }));
    await boss.createQueue(QUEUE, { notify: true });
    const polling = { burstWhenBatchFull: true, pollingIntervalSeconds: 0.5, notifyPollingIntervalSeconds: 0.5 };
    await boss.work(QUEUE, { batchSize: BATCH_SIZE, ...polling }, async (jobs: { data: unknown }[]) => {
      for (const { data } of jobs) handle(data);
    });
    const within = (client: PoolClient) => ({
      db: { executeSql: (text: string, values: unknown[]) => client.query(text, values) },
    });
    return {
      add: (client, value) => boss.send(QUEUE, value, within(client)),
      addAll: (client, values) =>
        boss.insert(
          QUEUE,
          values.map((data) => ({ data })),
          within(client),
        ),
      recorded: () => untilNone(pool, "pgboss.job WHERE state < 'completed'"),
      reset: () => pool.query('DELETE FROM pgboss.job').then(() => pool.query('VACUUM ANALYZE pgboss.job')),
    };
  },
};

export const graphileWorker: TransactionalQueue = {
  name: 'graphile-worker, a local queue of 1,000',
  guarantee: 'at least once; synced to disk',
  needs: ['postgres', 'postgres-peers'],
  async open({ defer }, pool, handle) {
    const { run, Logger } = loadPeer('graphile-worker');
    const runner = await run({
      pgPool: pool,
      concurrency: 10,
      noHandleSignals: true,
      logger: new Logger(() => () => {}),
      taskList: { [QUEUE]: async (data: unknown) => handle(data) },
      preset: { worker: { localQueue: { size: BATCH_SIZE }, completeJobBatchDelay: 0, failJobBatchDelay: 0 } },
    });
    defer(() => runner.stop());
    const addAll = `SELECT FROM graphile_worker.add_jobs(ARRAY(
      SELECT json_populate_recordset(NULL::graphile_worker.job_spec, $1)))`;
    return {
      add: (client, value) => client.query('SELECT FROM graphile_worker.add_job($1, $2)', [QUEUE, value]),
      addAll: (client, values) =>
        client.query(addAll, [JSON.stringify(values.map((payload) => ({ identifier: QUEUE, payload })))]),
      recorded: () => untilNone(pool, 'graphile_worker._private_jobs'),
      reset: () => pool.query('VACUUM ANALYZE graphile_worker._private_jobs'),
    };
  },
};
