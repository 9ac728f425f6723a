/** From the commit of a PostgreSQL transaction to the handlers of its jobs. */
import type { Pool, PoolClient } from 'pg';
import {
  graphileWorker,
  type OpenOutbox,
  pgBoss,
  spillwayOutbox,
  type TransactionalQueue,
} from '../contenders/outboxes.js';
import { cpuMs, type Figures, percentilesOf, rateOf } from '../harness/figures.js';
import { Arrivals, inBatches, indexOf, listOf, sms, type Visit } from '../harness/messages.js';
import { aiming, type Contender, type Context, type Row, scaled } from '../harness/row.js';
import { beatenBy, under } from '../harness/targets.js';
import { machineMs, trickleInto } from '../harness/trickle.js';

const CONNECTIONS = 16;
const STATEMENT_JOBS = 5000;
const PER_SECOND = 10;

interface Rig {
  readonly count: number;
  readonly scale: number;
  readonly pool: Pool;
  readonly jobs: OpenOutbox;
  /** Gets each job from now on. */
  onJob: Visit;
}

type Work = (rig: Rig) => Promise<Figures>;

async function openPool({ postgresUrl, defer }: Context): Promise<Pool> {
  const { Pool } = (await import('pg')).default;
  const pool = new Pool({ connectionString: postgresUrl, max: 2 * CONNECTIONS, idleTimeoutMillis: 0 });
  defer(() => pool.end());
  // graphile-worker insists on listeners.
  const fail = (error: Error): never => {
    throw error;
  };
  return pool.on('error', fail).on('connect', (client) => client.on('error', fail));
}

function contender({ open, ...queue }: TransactionalQueue, count: number, work: Work): Contender {
  return {
    ...queue,
    count,
    async setUp(context) {
      const pool = await openPool(context);
      const jobs = await open(context, pool, (value) => rig.onJob(value));
      const rig: Rig = { count: context.count, scale: context.scale, pool, jobs, onJob() {} };
      return async () => {
        const figures = await work(rig);
        await jobs.reset();
        return figures;
      };
    },
  };
}

/** `commit` is given the function that commits, and must call it. */
async function inTransaction<Result>(
  pool: Pool,
  add: (client: PoolClient) => Promise<unknown>,
  commit: (run: () => Promise<unknown>) => Promise<Result>,
): Promise<Result> {
  const client = await pool.connect();
  await client.query('BEGIN');
  await add(client);
  return commit(() => client.query('COMMIT').finally(() => client.release()));
}

/** Adding the jobs is not timed. */
const backlog: Work = async (rig) => {
  const { count, pool, jobs } = rig;
  const arrivals = new Arrivals(count);
  rig.onJob = arrivals.add;
  const figures = await inTransaction(
    pool,
    (client) => inBatches(listOf(count, sms), STATEMENT_JOBS, (values) => jobs.addAll(client, values)),
    (commit) => rateOf(count, () => Promise.all([commit(), arrivals.all]).then(jobs.recorded)),
  );
  arrivals.check();
  return figures;
};

const transactions: Work = async (rig) => {
  const { count, pool, jobs } = rig;
  const arrivals = new Arrivals(count);
  rig.onJob = arrivals.add;
  let next = 0;
  const signUps = async (): Promise<void> => {
    while (next < count) {
      const value = sms(next++);
      await inTransaction(
        pool,
        (client) => jobs.add(client, value),
        (commit) => commit(),
      );
    }
  };
  const figures = await rateOf(count, () =>
    Promise.all([...listOf(CONNECTIONS, signUps), arrivals.all]).then(jobs.recorded),
  );
  arrivals.check();
  return figures;
};

/** CPU is that of this process, its engine and the server's processes for its connections. */
const trickle: Work = async (rig) => {
  const { count, pool, jobs } = rig;
  const first = scaled(2 * PER_SECOND, rig.scale);
  const [warmUp, measured] = [
    { first: 0, count: first, perSecond: 2 * PER_SECOND },
    { first, count, perSecond: PER_SECOND },
  ];
  const arrivals = new Arrivals(first + count);
  const committedAt: number[] = [];
  const waitsMs: number[] = [];
  rig.onJob = (value) => {
    if (indexOf(value) >= first) waitsMs.push(machineMs() - committedAt[indexOf(value)]);
    arrivals.add(value);
  };
  const signUp = (value: unknown, index: number): Promise<unknown> =>
    inTransaction(
      pool,
      (client) => jobs.add(client, value),
      (commit) => {
        committedAt[index] = machineMs();
        return commit();
      },
    );
  const allCpuMs = async (): Promise<number> => {
    const { rows } = await pool.query("SELECT pid FROM pg_stat_activity WHERE backend_type = 'client backend'");
    return cpuMs(rows.map(({ pid }) => pid));
  };
  const push = trickleInto(signUp, [warmUp, measured]);
  // Or a connection that is opened later would count against the contender.
  await Promise.all(listOf(4, () => pool.query('SELECT pg_sleep(0.02)')));
  await push(warmUp);
  const cpuBefore = await allCpuMs();
  await push(measured);
  await arrivals.all;
  const jobCpu = ((await allCpuMs()) - cpuBefore) / count;
  arrivals.check();
  return { p50: percentilesOf(waitsMs).p50, jobCpu };
};

/** `counts` are Spillway's, pg-boss's and graphile-worker's. */
function contenders(work: Work, counts: readonly number[]): Contender[] {
  return [spillwayOutbox, pgBoss, graphileWorker].map((queue, index) => contender(queue, counts[index], work));
}

function rateRow(id: string, title: string, [ours, ...peers]: Contender[]): Row {
  return { id, title, contenders: [ours, ...peers.map((peer) => aiming(peer, beatenBy(2)))] };
}

function trickleRow([ours, ...peers]: Contender[]): Row {
  const title = 'Outbox, 10 jobs a second, from commit to handler';
  return { id: 'outbox-10', title, isOnce: true, contenders: [aiming(ours, under('p50', 10)), ...peers] };
}

export const OUTBOX_ROWS: Row[] = [
  rateRow('outbox', 'Outbox, from one large commit to the handlers', contenders(backlog, [20_000, 6000, 20_000])),
  rateRow(
    'outbox-transactions',
    'Outbox, a transaction for each job, on 16 connections',
    contenders(transactions, [2000, 400, 500]),
  ),
  trickleRow(contenders(trickle, [40, 40, 40])),
];
