/** Jobs through Redis, from the first push until the last one is done, with the producer and the worker in one process. */
import { KEY, openBullmq } from '../contenders/peers.js';
import { openQueue, openStore } from '../contenders/spillway.js';
import { type Figures, percentilesOf, rateOf } from '../harness/figures.js';
import { Arrivals, checkHeld, inBatches, listOf, sms } from '../harness/messages.js';
import type { Contender, Context, Row } from '../harness/row.js';
import { beatenBy, firstWithin } from '../harness/targets.js';

const COUNT = 3000;
const CONCURRENCY = 50;
/** How many requests a service is answering at once, each with one job to add. */
const CALLERS = 50;
const BULK_SIZE = 1000;

/** Adds a round's jobs, and notes how long each call took. */
type Add = (callsMs: number[]) => Promise<unknown>;

/** `done` is to be called with each job's data, once the queue has recorded that it is done. */
function roundsOf(count: number, add: Add, listen: (done: (data: unknown) => void) => void): () => Promise<Figures> {
  let arrivals: Arrivals;
  listen((data) => arrivals.add(data));
  return async () => {
    arrivals = new Arrivals(count);
    const callsMs: number[] = [];
    const figures = await rateOf(count, () => Promise.all([add(callsMs), arrivals.all]));
    arrivals.check();
    return callsMs.length > 0 ? { ...figures, call: percentilesOf(callsMs).p50 as number } : figures;
  };
}

function pushing(count: number, push: (value: unknown) => unknown): Add {
  const values = listOf(count, sms);
  return (callsMs) =>
    inBatches(values, CALLERS, (batch) => {
      for (const value of batch) {
        const startedAt = performance.now();
        push(value);
        callsMs.push(performance.now() - startedAt);
      }
      return new Promise(setImmediate);
    });
}

const spillway: Contender = {
  name: 'Spillway `distributed`',
  guarantee: 'survives a kill and a Redis outage',
  needs: ['redis'],
  count: COUNT,
  async setUp(context) {
    const { distributed } = await import('spillway/bullmq');
    const { queue: bull } = await openBullmq(context);
    const queue = distributed(await openStore(context), bull);
    const consumer = queue.consume(() => {}, { concurrency: CONCURRENCY });
    return roundsOf(
      context.count,
      pushing(context.count, (value) => queue.push(value)),
      (done) => consumer.on('completed', ({ data }) => done(data)),
    );
  },
};

type BullQueue = Awaited<ReturnType<typeof openBullmq>>['queue'];

function bullmqAlone(name: string, adding: (queue: BullQueue, values: unknown[]) => Add): Contender {
  return {
    name,
    guarantee: 'in Redis once the call resolves',
    needs: ['redis'],
    count: COUNT,
    targets: [beatenBy(1)],
    async setUp(context: Context) {
      const { Worker } = await import('bullmq');
      const { queue, connection } = await openBullmq(context);
      const worker = new Worker(KEY, async () => {}, { connection, concurrency: CONCURRENCY });
      context.defer(() => worker.close());
      const add = adding(queue, listOf(context.count, sms));
      return roundsOf(context.count, add, (done) => worker.on('completed', ({ data }) => done(data)));
    },
  };
}

const oneByOne = (name: string, callerCount: number): Contender =>
  bullmqAlone(name, (queue, values) => (callsMs) => {
    const rest = values.values();
    const caller = async (): Promise<void> => {
      for (const value of rest) {
        const startedAt = performance.now();
        await queue.add(KEY, value);
        callsMs.push(performance.now() - startedAt);
      }
    };
    return Promise.all(listOf(callerCount, caller));
  });

const inBulk = bullmqAlone(
  'BullMQ `addBulk`, 1,000 a call',
  (queue, values) => () =>
    inBatches(values, BULK_SIZE, (batch) => queue.addBulk(batch.map((data) => ({ name: KEY, data })))),
);

const localPush: Contender = {
  name: 'Spillway `push` to a local queue',
  guarantee: 'survives a kill',
  count: COUNT,
  targets: [firstWithin('call', 1.25)],
  async setUp(context) {
    const opened = await openQueue(context);
    const add = pushing(context.count, (value) => opened.queue.push(value));
    return async () => {
      const callsMs: number[] = [];
      await add(callsMs);
      await checkHeld(opened, context.count);
      return { call: percentilesOf(callsMs).p50 as number };
    };
  },
};

export const DISTRIBUTED_ROW: Row = {
  id: 'distributed',
  title: 'Jobs through Redis, from push to done',
  contenders: [
    spillway,
    oneByOne('BullMQ `add`, each awaited', 1),
    oneByOne(`BullMQ \`add\`, ${CALLERS} at once`, CALLERS),
    inBulk,
    localPush,
  ],
};
