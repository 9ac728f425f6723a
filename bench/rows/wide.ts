/** Every public call and command, across the columns of `wide-case.ts`. It has no peers: it is for finding the worst gap. */

import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, openSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { type CodecName, type Destination, type PushOptions, type Queue, UnrecoverableError } from 'spillway';
import { listDestination } from '../contenders/brokers.js';
import { openKafka } from '../contenders/kafka.js';
import { KEY, openRedis } from '../contenders/peers.js';
import { COLUMNS, type Column, consumeAll, neighbour, readAll, WideCase } from '../contenders/wide-case.js';
import { rateOf } from '../harness/figures.js';
import { checkCount, type Holder, inBatches, inTurns, listOf } from '../harness/messages.js';
import { startRemote } from '../harness/remote.js';
import type { Context, Need, Round, Row } from '../harness/row.js';
import { POSTGRES } from './drain-databases.js';
import { HTTP, LARAVEL, MEMCACHED } from './drain-web.js';
import { JOB_CALLS } from './wide-jobs.js';

type SetUp = (wide: WideCase, context: Context, column: Column) => Promise<Round> | Round;
type Step = (wide: WideCase) => Promise<unknown>;
type After = Parameters<WideCase['clear']>[0];

function row(
  id: string,
  setUp: SetUp,
  options: { codec?: CodecName; needs?: Need[]; columns?: readonly Column[] } = {},
): Row {
  const { codec, needs, columns = COLUMNS } = options;
  const contenders = columns.map((column) => ({
    name: column.name,
    guarantee: '',
    count: column.count,
    needs,
    async setUp(context: Context) {
      const wide = await WideCase.open({ ...context, folder: join(context.folder, 'store') }, column, codec);
      return setUp(wide, context, column);
    },
  }));
  return { id, title: id, contenders };
}

/** Times `work`, which comes after `prepare` and leaves the messages in the state `after`. */
function timed(prepare: Step, work: Step, after: After): (wide: WideCase) => Round {
  return (wide) => async () => {
    await prepare(wide);
    const figures = await wide.perMessage(() => work(wide));
    await wide.clear(after);
    return figures;
  };
}

const HOUR_MS = 3_600_000;
const nothing: Step = async () => {};
const filled: Step = (wide) => wide.fill();
const delayed: Step = (wide) => wide.fill({ delayMs: HOUR_MS });
const onAll =
  (work: (queue: Queue) => Promise<number>): Step =>
  (wide) =>
    wide.onAll(work);

const failAll = onAll((queue) =>
  readAll(queue, (see) =>
    queue.consume((job) => {
      see(job.data);
      throw new UnrecoverableError();
    }),
  ),
);
const dead: Step = (wide) => wide.fill().then(() => failAll(wide));

function pushing(options: PushOptions, after: After = 'waiting'): SetUp {
  return timed(nothing, (wide) => wide.fill(options), after);
}

/** `convert` is not timed. */
function pushingAs(convert: (json: string) => unknown): SetUp {
  return (wide) => {
    const value = convert(JSON.stringify(wide.value));
    return timed(nothing, () => wide.each((queue) => queue.push(value)), 'waiting')(wide);
  };
}

const tryPush: Step = (wide) =>
  wide.each((queue) => {
    while (queue.tryPush(wide.value) === undefined);
  });

const pushMany: Step = async (wide) => {
  const values = listOf(wide.perQueue, () => wide.value);
  for (const queue of wide.queues) await inBatches(values, 100, (batch) => queue.pushMany(batch));
  await wide.store.flush();
};

function consumeBatches(queue: Queue): Promise<number> {
  return readAll(queue, (see) => queue.consumeBatch((jobs) => jobs.map((job) => see(job.data))));
}

function pullAll(queue: Queue): Promise<number> {
  return readAll(queue, (see) => {
    const jobs = queue.pull();
    const loop = async (): Promise<void> => {
      for await (const job of jobs) if (job.ack()) see(job.data);
    };
    void loop();
    return jobs;
  });
}

const UNPACED = { initialPerSecond: Infinity };

function forwardAll(queue: Queue): Promise<number> {
  return readAll(queue, (see) =>
    queue.forward({ send: async (messages) => void messages.map(({ bytes }) => see(bytes)) }, UNPACED),
  );
}

const decoded = (messages: { data: unknown }[]): number => messages.filter(({ data }) => data !== undefined).length;

/** For calls whose cost should not depend on the backlog. */
function perCall(calls: number, call: Step): SetUp {
  return async (wide) => {
    await wide.fill();
    return () =>
      rateOf(calls, async () => {
        for (let left = calls; left > 0; left--) await call(wide);
      });
  };
}

function inNeighbour(role: 'producer' | 'consumer', prepare: Step, after: After): SetUp {
  return async (wide, { count, defer }, column) => {
    const module = new URL('../contenders/wide-case.js', import.meta.url).href;
    const settings = { folder: wide.store.path, count, columnName: column.name };
    const remote = await startRemote('process', module, neighbour, settings);
    defer(() => remote.close());
    return timed(prepare, () => remote.call(role), after)(wide);
  };
}

/** Times `send`, and checks that the list then holds every message. */
function intoRedis(send: (wide: WideCase, context: Context) => Promise<unknown>): SetUp {
  return async (wide, context) => {
    const redis = await openRedis(context);
    const round = timed(filled, () => send(wide, context), 'none')(wide);
    return async () => {
      const figures = await round();
      checkCount('Entries in Redis', await redis.llen(KEY), wide.count);
      await redis.del(KEY);
      return figures;
    };
  };
}

const forwardToRedis = intoRedis(async ({ queues: [queue] }, { redisUrl }) => {
  const destination = await listDestination(redisUrl);
  await readAll(queue, () => queue.forward(destination, UNPACED));
});

/** Every queue forwards to the one destination. */
function forwardingTo(open: (context: Context) => Promise<Holder & { destination: Destination }>): SetUp {
  return async (wide, context) => {
    const far = await open(context);
    const onEach = (work: (queue: Queue) => Promise<void>) => Promise.all(wide.queues.map(work));
    for (const queue of wide.queues) queue.forward(far.destination, UNPACED);
    const round = timed(
      () => onEach((queue) => queue.pause()).then(() => wide.fill()),
      () => onEach((queue) => queue.resume().then(() => queue.onEmpty())),
      'none',
    )(wide);
    return async () => {
      const figures = await round();
      let count = 0;
      await far.takeAll(() => count++);
      checkCount('Messages that arrived', count, wide.count);
      return figures;
    };
  };
}

/** Each message is one copy. With one queue, the second copy goes to a queue of its own. */
const fanOut: SetUp = (wide) => {
  const queues = wide.queues.length > 1 ? wide.queues : [wide.queues[0], wide.store.queue('copies')];
  const all = wide.store.fanOut(queues);
  return async () => {
    const figures = await wide.perMessage(async () => {
      await inTurns(wide.count / queues.length, () => all.push(wide.value));
      await wide.store.flush();
    });
    for (const queue of queues) {
      checkCount('Copies', await queue.purge({ state: 'waiting' }), Math.ceil(wide.count / queues.length));
    }
    return figures;
  };
};

const CLI = fileURLToPath(new URL('../../../dist/bundle/cli.js', import.meta.url));
const outputPath = (wide: WideCase): string => `${wide.store.path}.out`;

/** Runs a command on the live store. Its time includes starting Node. */
async function spillway(wide: WideCase, command: string, ...args: string[]): Promise<void> {
  const output = openSync(outputPath(wide), 'w');
  const child = spawn(process.execPath, [CLI, command, wide.store.path, ...args], {
    stdio: ['ignore', output, 'pipe'],
  });
  closeSync(output);
  const [errors, [code]] = await Promise.all([child.stderr?.toArray(), once(child, 'close')]);
  if (code !== 0) throw new Error(`spillway ${command} ended with code ${code}: ${errors?.join('')}`);
}

const exportCommand: SetUp = (wide) => async () => {
  const figures = await timed(filled, () => spillway(wide, 'export', wide.queues[0].name), 'waiting')(wide)();
  checkCount('Lines exported', readFileSync(outputPath(wide), 'latin1').split('\n').length - 1, wide.count);
  return figures;
};

const pushCommand: SetUp = (wide, { folder }) => {
  const input = join(folder, 'input.jsonl');
  writeFileSync(input, `${JSON.stringify(wide.value)}\n`.repeat(wide.count));
  return timed(nothing, () => spillway(wide, 'push', wide.queues[0].name, input), 'waiting')(wide);
};

const drainCommand = intoRedis((wide, { redisUrl }) =>
  spillway(wide, 'drain', wide.queues[0].name, '--to', redisUrl, '--rpush', KEY, '--initial-per-second', '1000000000'),
);

/** Names the message in the middle of the first queue. */
function commandById(command: 'get' | 'cancel'): SetUp {
  return (wide) => async () => {
    const ids: string[] = [];
    await wide.each((queue) => ids.push(queue.push(wide.value)));
    const id = ids[(wide.perQueue >> 1) * wide.queues.length];
    const figures = await rateOf(1, () => spillway(wide, command, wide.queues[0].name, id));
    if (command === 'cancel') wide.queues[0].push(wide.value);
    await wide.clear('waiting');
    return figures;
  };
}

const historyCommand: SetUp = async (wide, context, column) => {
  await dead(wide);
  return perCall(1, () => spillway(wide, 'history', wide.queues[0].name))(wide, context, column);
};

const schedulesCommand: SetUp = async (wide, context, column) => {
  const [queue] = wide.queues;
  for (let index = 0; index < 10; index++) await queue.schedule(`s${index}`, { cron: '0 3 1 1 *' }, wide.value);
  return perCall(1, () => spillway(wide, 'schedules', queue.name))(wide, context, column);
};

const removeCommand = timed(filled, (wide) => spillway(wide, 'remove', wide.queues[0].name, '--yes'), 'none');

/** For work that takes one queue. */
const columns = COLUMNS.filter(({ queueCount }) => !queueCount);
/** For brokers that take no larger message by default. */
const upTo1MB = COLUMNS.filter(({ name }) => name !== '4MB');

export const WIDE_ROWS: readonly Row[] = [
  row('push', timed(nothing, filled, 'waiting')),
  row('push-msgpack', timed(nothing, filled, 'waiting'), { codec: 'msgpack' }),
  row('push-raw', pushingAs(String), { codec: 'raw' }),
  row(
    'push-bytes',
    pushingAs((json) => Buffer.from(json)),
  ),
  row('tryPush', timed(nothing, tryPush, 'waiting')),
  row('push-priority', pushing({ priority: 1 })),
  row('push-delay', pushing({ delayMs: HOUR_MS }, 'delayed')),
  row('push-ttl', pushing({ ttlMs: HOUR_MS })),
  row('push-headers', pushing({ name: 'sms', headers: { trace: '4bf92f3577b34da6', tenant: 7 } })),
  row('pushMany', timed(nothing, pushMany, 'waiting')),
  row('fanOut', fanOut),
  row('consume', timed(filled, onAll(consumeAll), 'none')),
  row('consumeBatch', timed(filled, onAll(consumeBatches), 'none')),
  row('pull', timed(filled, onAll(pullAll), 'none')),
  row('consume-failing', timed(filled, failAll, 'dead')),
  row('forward', timed(filled, onAll(forwardAll), 'none')),
  row('forward-redis', forwardToRedis, { needs: ['redis'], columns }),
  row('forward-http', forwardingTo(HTTP.open)),
  row('forward-laravel', forwardingTo(LARAVEL.open), { needs: ['redis'] }),
  row('forward-postgres', forwardingTo(POSTGRES.open), { needs: ['postgres'] }),
  row('forward-memcached', forwardingTo(MEMCACHED.open), { needs: ['memcached'], columns: upTo1MB }),
  row('forward-kafka', forwardingTo(openKafka), { needs: ['kcat'], columns: upTo1MB }),
  row(
    'peek-all',
    timed(
      filled,
      onAll((queue) => queue.peek({ limit: Infinity }).then(decoded)),
      'waiting',
    ),
  ),
  row(
    'deadLetters',
    timed(
      dead,
      onAll((queue) => queue.deadLetters({ limit: Infinity }).then(decoded)),
      'dead',
    ),
  ),
  row(
    'retryDead',
    timed(
      dead,
      onAll((queue) => queue.retryDead()),
      'waiting',
    ),
  ),
  row(
    'promoteDelayed',
    timed(
      delayed,
      onAll((queue) => queue.promoteDelayed()),
      'waiting',
    ),
  ),
  row(
    'purge',
    timed(
      filled,
      onAll((queue) => queue.purge({ state: 'waiting' })),
      'none',
    ),
  ),
  row(
    'peek-one',
    perCall(50, ({ queues }) => queues[0].peek({ limit: 1 })),
  ),
  row(
    'stats',
    perCall(50, ({ store }) => store.stats()),
  ),
  row(
    'metrics',
    perCall(10, ({ store }) => store.metrics()),
  ),
  row(
    'health',
    perCall(10_000, async ({ store }) => store.health()),
  ),
  row(
    'history',
    perCall(50, ({ queues }) => queues[0].history()),
  ),
  row(
    'pause-resume',
    perCall(25, ({ queues }) => queues[0].pause().then(() => queues[0].resume())),
  ),
  row(
    'push-flush',
    perCall(10, async ({ store, queues, value }) => queues[0].push(value) && store.flush()),
  ),
  ...Object.entries(JOB_CALLS).map(([id, setUp]) => row(id, setUp)),
  row('process-push', inNeighbour('producer', nothing, 'waiting')),
  row('process-consume', inNeighbour('consumer', filled, 'none')),
  row('cli-export', exportCommand, { columns }),
  row('cli-push', pushCommand, { columns }),
  row('cli-drain', drainCommand, { needs: ['redis'], columns }),
  row('cli-get', commandById('get')),
  row('cli-cancel', commandById('cancel')),
  row('cli-history', historyCommand),
  row('cli-schedules', schedulesCommand),
  row('cli-remove', removeCommand, { columns }),
  row(
    'cli-verify',
    timed(filled, (wide) => spillway(wide, 'verify'), 'waiting'),
  ),
  row(
    'cli-stats',
    perCall(1, (wide) => spillway(wide, 'stats')),
  ),
];
