/** Taking messages out locally. */
import { openMemcached, setCommand } from '../contenders/memcached.js';
import { KEY, openRedisList } from '../contenders/peers.js';
import { openStore, QUEUE, stock } from '../contenders/spillway.js';
import { bullmqJobs, type JobQueue, type OpenJobQueue, plainjobJobs, spillwayJobs } from '../contenders/workers.js';
import { type Figures, heapBytes, rateOf } from '../harness/figures.js';
import { Arrivals, checkCount, inTurns, listOf, sms, smsBytes, smsText } from '../harness/messages.js';
import { aiming, type Contender, type Context, type Row, scaled } from '../harness/row.js';
import { addsUnder, beatenBy, keeps, type Target } from '../harness/targets.js';

type Load = (queue: OpenJobQueue, count: number, arrivals: Arrivals) => Promise<Figures>;

function driven(load: Load): (jobs: JobQueue, count: number, ...targets: Target[]) => Contender {
  return (jobs, count, ...targets) => ({
    ...jobs,
    count,
    targets,
    async setUp(context) {
      const queue = await jobs.open(context);
      return async () => {
        const arrivals = new Arrivals(context.count);
        const figures = await load(queue, context.count, arrivals);
        await queue.reset();
        arrivals.check();
        return figures;
      };
    },
  });
}

const processing = driven(async (queue, count, { add, all }) => {
  await queue.addAll(listOf(count, sms));
  return rateOf(count, () => queue.work(add, all));
});

function pushedThenTaken(optionsOf: (index: number) => Parameters<OpenJobQueue['add']>[1]): ReturnType<typeof driven> {
  return driven((queue, count, { add, all }) =>
    rateOf(count, async () => {
      await inTurns(count, (index) => queue.add(sms(index), optionsOf(index)));
      await queue.work(add, all);
    }),
  );
}

const plain = pushedThenTaken(() => undefined);
/** Five priorities, and every fourth job delayed by up to 20 ms. */
const mixed = pushedThenTaken((index) => ({ priority: index % 5, delayMs: index % 4 === 0 ? 1 + (index % 19) : 0 }));

function besideDelayed(name: string, delayedCount: number): Contender {
  return {
    name,
    guarantee: spillwayJobs.guarantee,
    count: 200_000,
    async setUp(context) {
      const delayed = delayedCount && scaled(delayedCount, context.scale);
      await stock(context.folder, delayed, { delayMs: 86_400_000 });
      const store = await openStore(context);
      // The delayed jobs are in the same queue, which is therefore never empty.
      const queue = store.queue(QUEUE);
      return async () => {
        const arrivals = new Arrivals(context.count);
        const figures = await rateOf(context.count, async () => {
          await inTurns(context.count, (index) => queue.push(sms(index)));
          const consumer = queue.consume(async (job) => arrivals.add(job.data));
          await arrivals.all;
          await consumer.close();
        });
        arrivals.check();
        checkCount('Delayed jobs', (await store.stats()).queues[QUEUE].delayed, delayed);
        return { ...figures, heap: heapBytes() };
      };
    },
  };
}

interface RemoteQueue {
  push(index: number): Promise<unknown>;
  take(): Promise<unknown>;
}

/** One message at a time, each call awaited, as a request handler and a plain worker would. */
function through(open: (context: Context) => Promise<RemoteQueue>, contender: Omit<Contender, 'setUp'>): Contender {
  return {
    ...contender,
    async setUp(context) {
      const { count } = context;
      const { push, take } = await open(context);
      return async () => {
        const arrivals = new Arrivals(count);
        const figures = await rateOf(count, async () => {
          for (let index = 0; index < count; index++) await push(index);
          for (let index = 0; index < count; index++) arrivals.add(await take());
        });
        arrivals.check();
        return figures;
      };
    },
  };
}

async function redisList(context: Context): Promise<RemoteQueue> {
  const { redis } = await openRedisList(context);
  return { push: (index) => redis.rpush(KEY, smsText(index)), take: () => redis.lpop(KEY) };
}

async function memcachedCounters(context: Context): Promise<RemoteQueue> {
  const { ask } = await openMemcached(context);
  for (const counter of ['w', 'r']) await ask(setCommand(KEY + counter, '0'), '\r\n');
  const nextSlot = async (counter: string): Promise<string> =>
    KEY + Number(await ask(`incr ${KEY}${counter} 1\r\n`, '\r\n'));
  return {
    push: async (index) => ask(setCommand(await nextSlot('w'), smsText(index)), '\r\n'),
    async take() {
      const slot = await nextSlot('r');
      return (await ask(`get ${slot}\r\ndelete ${slot}\r\n`, 'DELETED\r\n')).split('\r\n')[1];
    },
  };
}

async function rabbitQueue({ rabbitUrl, defer }: Context): Promise<RemoteQueue> {
  const client = await (await import('amqplib')).connect(rabbitUrl, { noDelay: true });
  defer(() => client.close());
  const channel = await client.createConfirmChannel();
  await channel.assertQueue(KEY, { durable: true });
  return {
    push(index) {
      channel.sendToQueue(KEY, smsBytes(index));
      return channel.waitForConfirms();
    },
    async take() {
      const message = await channel.get(KEY, { noAck: true });
      return message ? message.content : undefined;
    },
  };
}

const inMemoryOf = (server: string): string => `in ${server}'s memory; a kill loses the message in hand`;

const ROUND_TRIP_PEERS: Contender[] = [
  through(redisList, {
    name: 'ioredis `RPUSH` and `LPOP`, awaited',
    guarantee: inMemoryOf('Redis'),
    count: 15_000,
    needs: ['redis'],
    targets: [beatenBy(10)],
  }),
  through(memcachedCounters, {
    name: 'memcached with two counters, on a bare socket, awaited',
    guarantee: inMemoryOf('memcached'),
    count: 8000,
    needs: ['memcached'],
  }),
  through(rabbitQueue, {
    name: 'amqplib, confirmed `publish` and `get`, awaited',
    guarantee: inMemoryOf('RabbitMQ'),
    count: 2000,
    needs: ['rabbitmq'],
  }),
];

export const JOB_ROWS: Row[] = [
  {
    id: 'round-trip',
    title: 'A million pushed, then all taken',
    contenders: [plain(spillwayJobs, 1_000_000), ...ROUND_TRIP_PEERS],
  },
  {
    id: 'jobs-empty',
    title: 'Empty jobs, processed',
    contenders: [
      processing(spillwayJobs, 200_000),
      processing(plainjobJobs, 8000, beatenBy(20)),
      processing(bullmqJobs, 8000, beatenBy(10)),
    ],
  },
  {
    id: 'jobs-mixed',
    title: 'Jobs with priorities and delays, added and processed',
    contenders: [mixed(spillwayJobs, 60_000), mixed(plainjobJobs, 8000, beatenBy(5))],
  },
  {
    id: 'jobs-beside-delayed',
    title: 'Plain jobs, added and processed',
    contenders: [
      besideDelayed('Spillway, none delayed', 0),
      aiming(besideDelayed('Spillway, a million delayed', 1_000_000), keeps(0.9), addsUnder('heap', 16e6)),
    ],
  },
];
