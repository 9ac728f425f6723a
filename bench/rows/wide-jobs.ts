/** The wide matrix's rows for groups, keys, results, schedules and the calls by id. */
import type { PushOptions, Queue } from 'spillway';
import { consumeAll, readAll, type WideCase } from '../contenders/wide-case.js';
import { rateOf } from '../harness/figures.js';
import { checkCount } from '../harness/messages.js';
import type { Round } from '../harness/row.js';

type SetUp = (wide: WideCase) => Promise<Round> | Round;
type OptionsOf = (index: number) => PushOptions;

const HOUR_MS = 3_600_000;
const CALLS = 50;
const scattered: OptionsOf = (index) => ({ delayMs: HOUR_MS + ((index * 7919) % 100_003) * 1000 });
const keyed: OptionsOf = (index) => ({ dedupeKey: `key ${index}` });

/** Pushes, and waits until the engine has stored them. */
async function fill(wide: WideCase, optionsOf: OptionsOf): Promise<[Queue, string][]> {
  const pushed: [Queue, string][] = [];
  await wide.each((queue, index) => pushed.push([queue, queue.push(wide.value, optionsOf(index))]));
  await wide.queues[0].stats();
  return pushed;
}

function addedAndProcessed(optionsOf: OptionsOf, consume = consumeAll): SetUp {
  return (wide) => () => wide.perMessage(() => fill(wide, optionsOf).then(() => wide.onAll(consume)));
}

/** Every push finds its key taken. */
function pushedAgain(options: PushOptions): SetUp {
  return async (wide) => {
    const again = (): Promise<unknown> => fill(wide, (index) => ({ ...keyed(index), ...options }));
    await again();
    return () => wide.perMessage(again);
  };
}

function byId(optionsOf: OptionsOf, call: (queue: Queue, id: string) => Promise<unknown>): SetUp {
  return (wide) => async () => {
    const pushed = await fill(wide, optionsOf);
    const chosen = pushed.filter((_, index) => index % Math.ceil(pushed.length / CALLS) === 0);
    const figures = await rateOf(chosen.length, async () => {
      for (const [queue, id] of chosen) checkCount('Jobs found', Number(!!(await call(queue, id))), 1);
    });
    await Promise.all(wide.queues.map((queue) => queue.remove()));
    return figures;
  };
}

const keepingResults = (queue: Queue): Promise<number> =>
  readAll(queue, (see) => queue.consume((job) => [see(job.data), job.id], { keepResultsMs: 1000 }));

const result: SetUp = ({ queues: [queue], value }) => {
  queue.consume((job) => job.data);
  return () =>
    rateOf(CALLS, async () => {
      for (let left = CALLS; left > 0; left--) checkCount('Results', Number(!!(await queue.request(value))), 1);
    });
};

const schedule: SetUp = ({ queues: [queue], value }) => {
  return () =>
    rateOf(CALLS, async () => {
      for (let left = CALLS; left > 0; left--) {
        await queue.schedule('s', { cron: '0 3 1 1 *', timezone: 'Asia/Tokyo' }, value);
        checkCount('Schedules', (await queue.schedules()).length, 1);
        await queue.unschedule('s');
      }
    });
};

export const JOB_CALLS: Readonly<Record<string, SetUp>> = {
  'groups-1000': addedAndProcessed((index) => ({ group: `g${index % 1000}` })),
  'groups-in-runs': addedAndProcessed((index) => ({ group: `g${Math.floor(index / 50)}` })),
  'groups-of-one': addedAndProcessed((index) => ({ group: `g${index}` })),
  dedupe: addedAndProcessed(keyed),
  'dedupe-absorbed': pushedAgain({}),
  debounce: pushedAgain({ replace: true, delayMs: HOUR_MS }),
  'keep-results': addedAndProcessed(() => ({}), keepingResults),
  get: byId(
    () => ({}),
    (queue, id) => queue.get(id),
  ),
  'get-scattered': byId(scattered, (queue, id) => queue.get(id)),
  cancel: byId(
    () => ({}),
    (queue, id) => queue.cancel(id),
  ),
  'cancel-scattered': byId(scattered, (queue, id) => queue.cancel(id)),
  promote: byId(scattered, (queue, id) => queue.promote(id)),
  result,
  schedule,
};
