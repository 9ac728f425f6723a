/** One message at a time through an idle system. */
import { setTimeout as sleep } from 'node:timers/promises';
import { listDestination } from '../contenders/brokers.js';
import { KEY, openRedis } from '../contenders/peers.js';
import { openQueue } from '../contenders/spillway.js';
import { bullmqJobs, type JobQueue, type OpenJobQueue, spillwayJobs } from '../contenders/workers.js';
import { percentilesOf } from '../harness/figures.js';
import { Arrivals, sms } from '../harness/messages.js';
import { aiming, type Contender, type Context, type Row } from '../harness/row.js';
import { firstWithin } from '../harness/targets.js';
import { ONCE } from './drain.js';

/** A job queue that may need to know how many messages will come. */
type Route = Omit<JobQueue, 'open'> & { open(context: Context): Promise<OpenJobQueue> };

/** A job starts when another client's blocking pop has it. */
const throughRedis: Route = {
  name: 'Spillway `forward`, then `BLPOP`',
  guarantee: ONCE,
  needs: ['redis'],
  async open(context) {
    const redis = await openRedis(context);
    const { queue } = await openQueue(context);
    queue.forward(await listDestination(context.redisUrl));
    return {
      add: (value) => queue.push(value),
      addAll: async (values) => queue.pushMany(values),
      async work(handle) {
        for (let left = context.count; left > 0; left--) handle((await redis.blpop(KEY, 0))?.[1]);
      },
      reset: () => queue.onEmpty(),
    };
  },
};

function fromIdle(jobs: Route): Contender {
  return {
    ...jobs,
    count: 300,
    async setUp(context) {
      const queue = await jobs.open(context);
      return async () => {
        const arrivals = new Arrivals(context.count);
        const untilStart: number[] = [];
        const inCall: number[] = [];
        let onStart = (): void => {};
        const working = queue.work((job) => {
          onStart();
          arrivals.add(job);
        }, arrivals.all);
        await sleep(200);
        for (let index = 0; index < context.count; index++) {
          await sleep(10 + ((index * 7) % 20)); // Uneven, so as not to fall in step with a timer.
          const message = sms(index);
          const startedAt = new Promise<number>((resolve) => {
            onStart = () => resolve(performance.now());
          });
          const pushedAt = performance.now();
          queue.add(message);
          inCall.push(performance.now() - pushedAt);
          untilStart.push((await startedAt) - pushedAt);
        }
        await working;
        await queue.reset();
        arrivals.check();
        const { p50, p99, max } = percentilesOf(untilStart);
        return { p50, p99, max, call: percentilesOf(inCall).p50 };
      };
    },
  };
}

function wakeRow(id: string, title: string, ours: Route, share: number): Row {
  const peer = aiming(fromIdle(bullmqJobs), firstWithin('p50', share), firstWithin('p99', 1));
  return { id, title, isOnce: true, contenders: [fromIdle(ours), peer] };
}

export const WAKE_ROWS: Row[] = [
  wakeRow('jobs-start', 'From push to start, on an idle consumer', spillwayJobs, 0.2),
  wakeRow('redis-start', 'From push to arrival in Redis, on an idle forwarder', throughRedis, 0.5),
];
