/** Getting a backlog out to a broker. */
import { monitorEventLoopDelay } from 'node:perf_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import { startProxy } from '../../test/support/proxy.js';
import { type Broker, BULLMQ, LIST, listDestination, RABBITMQ, STREAM } from '../contenders/brokers.js';
import { openRedisList } from '../contenders/peers.js';
import { fill, openQueue, QUEUE } from '../contenders/spillway.js';
import { type Figures, rateOf } from '../harness/figures.js';
import { checkHeld, type Holder, inBatches, listOf, sms } from '../harness/messages.js';
import { aiming, type Contender, type Row } from '../harness/row.js';
import { beatenBy, type Target, under } from '../harness/targets.js';

export const ONCE = 'once only, through kills and lost replies';
export const AT_LEAST_ONCE = 'at least once, through kills';
const FROM_MEMORY = 'a kill loses what is unsent; a retry can repeat';
const RESPONSIVE = under('loopP99', 10);

async function timeDrain(holder: Holder, count: number, drain: () => Promise<unknown>): Promise<Figures> {
  const delays = monitorEventLoopDelay({ resolution: 1 });
  delays.enable();
  const figures = await rateOf(count, drain);
  delays.disable();
  await checkHeld(holder, count);
  return { ...figures, loopP99: delays.percentile(99) / 1e6 };
}

export function forwarded<T>(broker: Broker<T>, guarantee: string, count: number, targets: Target[] = []): Contender {
  return {
    name: 'Spillway `forward`',
    guarantee,
    count,
    targets,
    needs: broker.need && [broker.need],
    async setUp(context) {
      const far = await broker.open(context);
      const opened = await openQueue(context);
      const { queue } = opened;
      queue.forward(far.destination, { initialPerSecond: Infinity });
      return async () => {
        await queue.pause();
        await fill(opened, context.count);
        return timeDrain(far, context.count, () => queue.resume().then(() => queue.onEmpty()));
      };
    },
  };
}

export function direct<T>(broker: Broker<T>, batchSize: number, count: number): Contender {
  return {
    name: `${broker.directName} of ${batchSize.toLocaleString('en-US')}`,
    guarantee: FROM_MEMORY,
    count,
    needs: broker.need && [broker.need],
    async setUp(context) {
      const far = await broker.open(context);
      const messages = listOf(context.count, broker.message);
      return () => timeDrain(far, context.count, () => inBatches(messages, batchSize, far.send));
    },
  };
}

/** In seconds at full scale. */
export const OUTAGE = { from: 1, until: 4, end: 12, perSecond: 5000 };

const throughOutage: Contender = {
  name: 'Spillway `forward`',
  guarantee: ONCE,
  count: OUTAGE.end * OUTAGE.perSecond,
  needs: ['redis'],
  async setUp(context) {
    const { count, scale, series } = context;
    const list = await openRedisList(context);
    const proxy = await startProxy(Number(new URL(context.redisUrl).port));
    context.defer(() => proxy.close());
    const { store, queue } = await openQueue(context);
    queue.forward(await listDestination(`redis://${proxy.host}:${proxy.port}`));
    return async () => {
      const startedAt = performance.now();
      let caughtUpAt: number | undefined;
      for (let pushed = 0, backlog = 0; pushed < count || backlog > 0; ) {
        await sleep(20);
        const { waiting, active } = (await store.stats()).queues[QUEUE];
        const seconds = (performance.now() - startedAt) / 1000;
        backlog = waiting + active;
        series.push([seconds, backlog]);
        const isOver = seconds >= OUTAGE.until * scale;
        if (isOver) proxy.restore();
        else if (seconds >= OUTAGE.from * scale) proxy.refuse();
        if (isOver && backlog === 0) caughtUpAt ??= seconds;
        for (; pushed < Math.min(count, seconds * OUTAGE.perSecond); backlog++) queue.push(sms(pushed++));
      }
      await checkHeld(list, count);
      const recovery = ((caughtUpAt as number) - OUTAGE.until * scale) * 1000;
      return { backlog: Math.max(...series.map(([, backlog]) => backlog)), recovery };
    };
  },
};

export function drainRow(id: string, broker: string, ours: Contender, peer: Contender, ratio: number): Row {
  return { id: `drain-${id}`, title: `Backlog to ${broker}`, contenders: [ours, aiming(peer, beatenBy(ratio))] };
}

export const DRAIN_ROWS: Row[] = [
  drainRow('list', 'a Redis list', forwarded(LIST, ONCE, 300_000, [RESPONSIVE]), direct(LIST, 100, 100_000), 4),
  drainRow(
    'stream',
    'a Redis stream',
    forwarded(STREAM, ONCE, 150_000, [RESPONSIVE]),
    direct(STREAM, 100, 60_000),
    2.5,
  ),
  drainRow(
    'rabbitmq',
    'RabbitMQ',
    forwarded(RABBITMQ, AT_LEAST_ONCE, 15_000, [RESPONSIVE]),
    direct(RABBITMQ, 1000, 15_000),
    0.9,
  ),
  drainRow('bullmq', 'BullMQ', forwarded(BULLMQ, AT_LEAST_ONCE, 10_000), direct(BULLMQ, 1000, 10_000), 0.9),
  { id: 'outage', title: 'Through a Redis outage, at 5,000 a second', isOnce: true, contenders: [throughOutage] },
];
