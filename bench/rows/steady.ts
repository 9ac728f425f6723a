/** What a message costs at the rates that services have. One run of a contender gives all of its figures. */
import { setTimeout as sleep } from 'node:timers/promises';
import type { PushOptions } from 'spillway';
import { startProxy } from '../../test/support/proxy.js';
import { listDestination } from '../contenders/brokers.js';
import { openRedisList, redisPid } from '../contenders/peers.js';
import { awaitedRpush, plainjobAdd, type Sink } from '../contenders/sinks.js';
import { openQueue } from '../contenders/spillway.js';
import { bullmqJobs, groupmqJobs, type JobOptions, type JobQueue, spillwayJobs } from '../contenders/workers.js';
import { cpuMs, type Figures, formatNumber, percentilesOf, writtenBytes } from '../harness/figures.js';
import { Arrivals, checkHeld, indexOf, listOf, sms } from '../harness/messages.js';
import { type Remote, startRemote } from '../harness/remote.js';
import { aiming, type Contender, type Context, type Row, scaled } from '../harness/row.js';
import { firstWithin, under } from '../harness/targets.js';
import { machineMs, type Push, type Stretch, type Trickle, trickleInto } from '../harness/trickle.js';
import { ONCE } from './drain.js';

/** For each rate, the messages that are measured. */
const COUNTS: Readonly<Record<number, number>> = { 10: 80, 100: 400, 1000: 3000 };
const RATES = Object.keys(COUNTS).map(Number);
/** The rate of the rows and targets that have only one. */
const USUAL_RATE = 100;
const WARM_UP_SECONDS = 2;
const DAY_SECONDS = 86_400;
const DELIVERED_AT_ONCE = under('written', 5e9);
const STORED = under('written', 35e9);

type Plan = [warmUp: Stretch, measured: Stretch];

function planOf({ count, scale }: Context, perSecond: number): Plan {
  const first = scaled(WARM_UP_SECONDS * perSecond, scale);
  return [
    { first: 0, count: first, perSecond },
    { first, count, perSecond },
  ];
}

const totalOf = ([, { first, count }]: Plan): number => first + count;

interface Costs {
  pushes: Push[];
  cpu: number;
  written: number;
  call: Figures['call'];
}

/** The costs are those of this process, its engine and `otherPids`. */
async function costsOf(trickle: Trickle, [warmUp, measured]: Plan, otherPids: readonly number[] = []): Promise<Costs> {
  await trickle(warmUp);
  const [bytesBefore, cpuBefore] = [writtenBytes(otherPids), cpuMs(otherPids)];
  const pushes = await trickle(measured);
  const cpu = (cpuMs(otherPids) - cpuBefore) / measured.count;
  const written = ((writtenBytes(otherPids) - bytesBefore) / measured.count) * measured.perSecond * DAY_SECONDS;
  return { pushes, cpu, written, call: percentilesOf(pushes.map(({ callMs }) => callMs)).p50 };
}

function sending(sink: Sink, perSecond: number): Contender {
  return {
    ...sink,
    count: COUNTS[perSecond],
    async setUp(context) {
      const opened = await sink.open(context);
      const plan = planOf(context, perSecond);
      return async () => {
        const { call, cpu, written } = await costsOf(trickleInto(opened.put, plan), plan);
        await opened.settle();
        await checkHeld(opened, totalOf(plan));
        return { call, messageCpu: cpu, written };
      };
    },
  };
}

/** Whatever is held back during the run goes to Redis afterwards, to be checked there. */
function forwarding(name: string, { isDown = false, options }: { isDown?: boolean; options?: PushOptions } = {}): Sink {
  return {
    name,
    guarantee: ONCE,
    needs: ['redis'],
    message: sms,
    async open(context) {
      const { takeAll } = await openRedisList(context);
      const { queue } = await openQueue(context);
      const forwarder = queue.forward(await listDestination(isDown ? await refusingUrl(context) : context.redisUrl));
      return {
        put: (value) => queue.push(value, options),
        async settle() {
          await forwarder.close();
          await queue.promoteDelayed();
          queue.forward(await listDestination(context.redisUrl), { initialPerSecond: Infinity });
          await queue.onEmpty();
        },
        takeAll,
      };
    },
  };
}

async function refusingUrl({ redisUrl, defer }: Context): Promise<string> {
  const proxy = await startProxy(Number(new URL(redisUrl).port));
  defer(() => proxy.close());
  proxy.refuse();
  return `redis://${proxy.host}:${proxy.port}`;
}

function redisRow(perSecond: number): Row {
  const ours = sending(forwarding('Spillway `push`, forwarded'), perSecond);
  const down = sending(forwarding('Spillway, Redis down', { isDown: true }), perSecond);
  const delayed = sending(forwarding('Spillway, delayed by an hour', { options: { delayMs: 3_600_000 } }), perSecond);
  const ioredis = sending({ ...awaitedRpush, name: 'ioredis `RPUSH`' }, perSecond);
  const plainjob = sending({ ...plainjobAdd, name: 'plainjob `add`, with no reader' }, perSecond);
  const peers = [
    aiming(ioredis, firstWithin('call', 0.5), firstWithin('messageCpu', 2.5)),
    aiming(plainjob, firstWithin('call', 1)),
  ];
  return {
    id: `steady-redis-${perSecond}`,
    title: `${formatNumber(perSecond)} messages a second, to Redis`,
    isOnce: true,
    contenders:
      perSecond === USUAL_RATE
        ? [aiming(ours, DELIVERED_AT_ONCE), ...peers, aiming(down, STORED), aiming(delayed, STORED)]
        : [ours, ...peers, down],
  };
}

interface Work {
  optionsOf?(index: number): JobOptions;
  handlerMs?: number;
  concurrency?: number;
  /** Other processes that push in place of the one that reads. */
  pusherCount?: number;
}

interface PusherSettings extends Pick<Context, 'folder' | 'redisUrl'> {
  queueName: string;
  plan: Plan;
  share: { pusher: number; pusherCount: number };
}

interface PusherReport {
  pid: number;
  pushes: Push[];
}

/** A call without a stretch only asks for the process's id. */
type Pusher = Remote<Stretch | undefined, PusherReport>;

/** For another process. */
export async function pusher({ queueName, plan, share, ...site }: PusherSettings): Promise<Pusher['call']> {
  const [jobs] = [spillwayJobs, bullmqJobs].filter(({ name }) => name === queueName);
  const queue = await jobs.open({ ...site, defer() {} });
  const trickle = trickleInto((value) => queue.add(value), plan, share);
  return async (stretch) => ({ pid: process.pid, pushes: stretch ? await trickle(stretch) : [] });
}

async function startPushers(
  context: Context,
  queueName: string,
  plan: Plan,
  pusherCount: number,
): Promise<{ trickle: Trickle; pids: number[] }> {
  const { folder, redisUrl, defer } = context;
  const start = async (at: number): Promise<Pusher> => {
    const settings = { folder, redisUrl, queueName, plan, share: { pusher: at, pusherCount } };
    const remote = await startRemote('process', import.meta.url, pusher, settings);
    defer(() => remote.close());
    return remote;
  };
  const remotes = await Promise.all(listOf(pusherCount, start));
  const askAll = (stretch?: Stretch): Promise<PusherReport[]> => Promise.all(remotes.map(({ call }) => call(stretch)));
  const trickle: Trickle = async (stretch) => (await askAll(stretch)).flatMap(({ pushes }) => pushes);
  return { trickle, pids: (await askAll()).map(({ pid }) => pid) };
}

function working(jobs: JobQueue, perSecond: number, name = jobs.name, work: Work = {}): Contender {
  const { optionsOf, handlerMs, concurrency, pusherCount } = work;
  return {
    ...jobs,
    name,
    count: COUNTS[perSecond],
    async setUp(context) {
      const serverPids = jobs.needs?.includes('redis') ? [await redisPid(context)] : [];
      const queue = await jobs.open(context);
      const plan = planOf(context, perSecond);
      const { trickle, pids } = pusherCount
        ? await startPushers(context, jobs.name, plan, pusherCount)
        : { trickle: trickleInto((value, index) => queue.add(value, optionsOf?.(index)), plan), pids: [] };
      return async () => {
        const arrivals = new Arrivals(totalOf(plan));
        const startedAt = new Float64Array(totalOf(plan));
        const handle = (job: unknown): unknown => {
          startedAt[indexOf(job)] = machineMs();
          return handlerMs ? sleep(handlerMs).then(() => arrivals.add(job)) : arrivals.add(job);
        };
        const worker = queue.work(handle, arrivals.all, concurrency);
        const { pushes, call, cpu, written } = await costsOf(trickle, plan, [...serverPids, ...pids]);
        await worker;
        await queue.reset();
        arrivals.check();
        return { call, jobCpu: cpu, written, toStart: medianToStart(pushes, startedAt) };
      };
    },
  };
}

function medianToStart(pushes: readonly Push[], startedAt: Float64Array): Figures['toStart'] {
  return percentilesOf(pushes.map(({ index, pushedAt }) => startedAt[index] - pushedAt)).p50;
}

function jobsRow(perSecond: number): Row {
  const ours = working(spillwayJobs, perSecond);
  const cheaper = perSecond >= USUAL_RATE ? [firstWithin('jobCpu', 0.2)] : [];
  return {
    id: `steady-jobs-${perSecond}`,
    title: `${formatNumber(perSecond)} jobs a second`,
    isOnce: true,
    contenders: [
      perSecond === USUAL_RATE ? aiming(ours, DELIVERED_AT_ONCE) : ours,
      aiming(working(bullmqJobs, perSecond), ...cheaper, firstWithin('toStart', 0.2)),
    ],
  };
}

const FOUR_PUSHERS: Work = { pusherCount: 4 };
const KEYS: Work = { optionsOf: (index) => ({ dedupeKey: `reindex ${index}` }) };
const GROUPS: Work = { optionsOf: (index) => ({ group: `customer ${index % 1000}` }) };
const SLOW: Work = { handlerMs: 50, concurrency: 100 };

export const STEADY_ROWS: Row[] = [
  ...RATES.map(redisRow),
  ...RATES.map(jobsRow),
  {
    id: 'steady-processes',
    title: '100 jobs a second, from four processes to a fifth',
    isOnce: true,
    contenders: [
      aiming(working(spillwayJobs, USUAL_RATE, spillwayJobs.name, FOUR_PUSHERS), DELIVERED_AT_ONCE),
      working(bullmqJobs, USUAL_RATE, bullmqJobs.name, FOUR_PUSHERS),
    ],
  },
  {
    id: 'steady-kinds',
    title: '100 jobs a second, with keys, groups or slow handlers',
    isOnce: true,
    contenders: [
      working(spillwayJobs, USUAL_RATE, 'Spillway `dedupeKey`', KEYS),
      working(bullmqJobs, USUAL_RATE, 'BullMQ `deduplication`', KEYS),
      working(spillwayJobs, USUAL_RATE, 'Spillway `group`', GROUPS),
      working(groupmqJobs({ autoBatch: false }), USUAL_RATE, 'GroupMQ worker', GROUPS),
      working(spillwayJobs, USUAL_RATE, 'Spillway, handlers of 50 ms', SLOW),
      working(bullmqJobs, USUAL_RATE, 'BullMQ, handlers of 50 ms', SLOW),
    ],
  },
];
