/** Parents that wait for their children, and then read the children's results. */
import { KEY, openBullmq } from '../contenders/peers.js';
import { openQueue } from '../contenders/spillway.js';
import { bullmqJobs, spillwayJobs } from '../contenders/workers.js';
import { rateOf } from '../harness/figures.js';
import { Arrivals, inBatches, listOf, type Sms, sms } from '../harness/messages.js';
import type { Contender, Row } from '../harness/row.js';
import { beatenBy } from '../harness/targets.js';

const CHILD_COUNT = 100;
const CONCURRENCY = 100;
const PARENTS = 'parents';

/** The values of each parent's children. A child returns its value, and arrives when its parent reads that. */
function familiesOf(count: number): Sms[][] {
  const parentCount = Math.ceil(count / CHILD_COUNT);
  return listOf(parentCount, (parent) => listOf(CHILD_COUNT, (child) => sms(parent * CHILD_COUNT + child)));
}

const spillwayFamilies: Contender = {
  name: 'Spillway `children`',
  guarantee: spillwayJobs.guarantee,
  count: 30_000,
  async setUp(context) {
    const { store, queue } = await openQueue(context);
    const parents = store.queue(PARENTS);
    const families = familiesOf(context.count);
    const childCount = families.length * CHILD_COUNT;
    let arrivals: Arrivals;
    queue.consume(async (job) => job.data, { concurrency: CONCURRENCY });
    parents.consume(
      async (job) => {
        for (const child of await job.children()) if ('result' in child) arrivals.add(child.result);
      },
      { concurrency: CONCURRENCY },
    );
    return async () => {
      arrivals = new Arrivals(childCount);
      const figures = await rateOf(childCount, async () => {
        for (const values of families) parents.push({}, { children: values.map((value) => ({ queue, value })) });
        await arrivals.all;
        await parents.onEmpty();
      });
      arrivals.check();
      return figures;
    };
  },
};

const bullmqFlows: Contender = {
  name: 'BullMQ flows',
  guarantee: bullmqJobs.guarantee,
  needs: bullmqJobs.needs,
  count: 4000,
  targets: [beatenBy(5)],
  async setUp(context) {
    const { FlowProducer, Worker } = await import('bullmq');
    const { connection } = await openBullmq(context);
    const families = familiesOf(context.count);
    const childCount = families.length * CHILD_COUNT;
    let arrivals: Arrivals;
    const producer = new FlowProducer({ connection });
    const options = { connection, concurrency: CONCURRENCY };
    const workers = [
      new Worker(KEY, async (job) => job.data, options),
      new Worker(PARENTS, async (job) => Object.values(await job.getChildrenValues()).forEach(arrivals.add), options),
    ];
    for (const each of [producer, ...workers]) context.defer(() => each.close());
    const toJob = (queueName: string, data: unknown) => ({
      name: KEY,
      queueName,
      data,
      opts: { removeOnComplete: true },
    });
    const toFlow = (values: Sms[]) => ({ ...toJob(PARENTS, {}), children: values.map((value) => toJob(KEY, value)) });
    return async () => {
      arrivals = new Arrivals(childCount);
      const figures = await rateOf(childCount, async () => {
        await inBatches(families, 10, (batch) => producer.addBulk(batch.map(toFlow)));
        await arrivals.all;
      });
      arrivals.check();
      return figures;
    };
  },
};

export const FAMILIES_ROW: Row = {
  id: 'jobs-families',
  title: 'Parents of 100 children, added and processed',
  contenders: [spillwayFamilies, bullmqFlows],
};
