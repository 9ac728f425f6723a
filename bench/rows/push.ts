/** Getting messages in. */
import { Packr } from 'msgpackr';
import {
  awaitedRpush,
  bunqueueAdd,
  lmdbPut,
  type OpenSink,
  plainjobAdd,
  type Sink,
  spillwayPush,
  threadStream,
} from '../contenders/sinks.js';
import { openQueue, startProducer } from '../contenders/spillway.js';
import { type Figures, percentilesOf, rateOf } from '../harness/figures.js';
import { checkHeld, inTurns, listOf, sms } from '../harness/messages.js';
import { aiming, type Contender, type Need, type Row } from '../harness/row.js';
import { beatenBy, keeps, medianAboveP99, type Target } from '../harness/targets.js';

type Load = (sink: OpenSink, values: unknown[], isAwaited: boolean) => Promise<Figures>;

function driven(load: Load): (sink: Sink, count: number, ...targets: Target[]) => Contender {
  return (sink, count, ...targets) => ({
    ...sink,
    count,
    targets,
    async setUp(context) {
      const opened = await sink.open(context);
      const values = listOf(context.count, sink.message);
      return async () => {
        const figures = await load(opened, values, sink.isAwaited ?? false);
        await checkHeld(opened, values.length);
        return figures;
      };
    },
  });
}

const flatOut = driven(({ put, settle }, values, isAwaited) =>
  rateOf(values.length, async () => {
    if (isAwaited) for (const value of values) await put(value);
    else await inTurns(values.length, (index) => put(values[index]));
    await settle();
  }),
);

function inCallers(callerCount: number): ReturnType<typeof driven> {
  return driven(({ put, settle }, values) => {
    let next = 0;
    const caller = async (): Promise<void> => {
      while (next < values.length) {
        put(values[next++]);
        await settle();
      }
    };
    return rateOf(values.length, () => Promise.all(listOf(callerCount, caller)));
  });
}

const GAP_MS = 1000 / 100_000;

/** Times each call. One that cannot keep the pace runs back to back, and is not charged for falling behind. */
const paced = driven(async ({ put, settle }, values, isAwaited) => {
  const samples = new Float64Array(values.length);
  const startedAt = performance.now();
  for (let index = 0; index < values.length; index++) {
    let before = performance.now();
    while (before < startedAt + index * GAP_MS) before = performance.now();
    if (isAwaited) await put(values[index]);
    else put(values[index]);
    samples[index] = performance.now() - before;
  }
  await settle();
  return percentilesOf(samples);
});

function encodingAlone(name: string, encode: (value: unknown) => { length: number }): Contender {
  return {
    name: `${name} alone`,
    guarantee: 'stores nothing: the ceiling',
    count: 500_000,
    async setUp({ count }) {
      const values = listOf(count, sms);
      return async () => {
        let bytes = 0;
        const figures = await rateOf(count, () => inTurns(count, (index) => (bytes += encode(values[index]).length)));
        return { ...figures, messageSize: bytes / count };
      };
    },
  };
}

function producerThreads(threads: number): Contender {
  return {
    name: `Spillway, ${threads} ${threads === 1 ? 'thread' : 'threads'}`,
    guarantee: spillwayPush('json').guarantee,
    count: 400_000,
    async setUp(context) {
      const opened = await openQueue(context);
      const producers = await Promise.all(listOf(threads, () => startProducer(context)));
      const count = Math.ceil(context.count / threads);
      const pushAll = () => Promise.all(producers.map(({ call }, at) => call({ first: at * count, count })));
      return async () => {
        const figures = await rateOf(count * threads, pushAll);
        await checkHeld(opened, count * threads);
        return figures;
      };
    },
  };
}

function flushRow(callerCount: number, count: number, isSlow: boolean): Row {
  const durably = inCallers(callerCount);
  const contenders = [
    durably({ ...spillwayPush('msgpack'), name: 'Spillway `push`, `flush()`' }, count),
    durably({ ...lmdbPut('msgpack'), name: 'lmdb `put`, `flushed`' }, count, beatenBy(isSlow ? 2 : 1.5)),
  ];
  const needs: Need[] = isSlow ? ['slow-sync'] : [];
  return {
    id: `flush-${callerCount}${isSlow ? '-slow' : ''}`,
    title: `Push and flush, ${callerCount === 1 ? 'one caller' : `${callerCount} callers`}${isSlow ? ', 2 ms sync' : ''}`,
    contenders: contenders.map((each) => ({ ...each, needs, guarantee: 'survives power loss' })),
  };
}

const packr = new Packr({ useRecords: false });

export const PUSH_ROWS: Row[] = [
  {
    id: 'push-json',
    title: 'Push, JSON',
    contenders: [
      flatOut(spillwayPush('json'), 400_000),
      flatOut(plainjobAdd, 20_000, beatenBy(15)),
      flatOut(awaitedRpush, 15_000, beatenBy(20)),
      flatOut(threadStream, 300_000, beatenBy(1)),
      encodingAlone('`JSON.stringify`', JSON.stringify),
    ],
  },
  {
    id: 'push-msgpack',
    title: 'Push, MessagePack',
    contenders: [
      flatOut(spillwayPush('msgpack'), 400_000),
      flatOut(lmdbPut('msgpack'), 200_000),
      aiming(
        encodingAlone('msgpackr `pack`', (value) => packr.pack(value)),
        beatenBy(0.6),
      ),
    ],
  },
  {
    id: 'push-bytes',
    title: 'Push, bytes',
    contenders: [flatOut(spillwayPush('bytes'), 600_000), flatOut(lmdbPut('binary'), 200_000, beatenBy(3))],
  },
  {
    id: 'push-bun',
    title: 'Push, JSON, on Bun',
    contenders: [
      flatOut({ ...spillwayPush('json'), needs: ['bun'] }, 400_000),
      flatOut(bunqueueAdd(true), 3000, beatenBy(2)),
      flatOut(bunqueueAdd(false), 10_000, beatenBy(2)),
    ],
  },
  flushRow(1, 2000, false),
  flushRow(100, 80_000, false),
  flushRow(1, 100, true),
  flushRow(100, 10_000, true),
  {
    id: 'push-latency',
    title: 'One push, at 100,000 a second',
    contenders: [
      paced(spillwayPush('json'), 100_000),
      paced(plainjobAdd, 20_000, medianAboveP99(0.5)),
      paced(awaitedRpush, 15_000),
    ],
  },
  {
    id: 'threads',
    title: 'Push from several threads, in total',
    contenders: [producerThreads(1), ...[2, 4, 8].map((threads) => aiming(producerThreads(threads), keeps(0.8)))],
  },
];
