/** Runs one contender's rounds, inside the process that was started for it. */
import { Bench } from 'tinybench';
import { ROWS } from '../rows/index.js';
import { WIDE_ROWS } from '../rows/wide.js';
import type { Figures, Metric } from './figures.js';
import { type Context, scaled } from './row.js';

export interface Order
  extends Pick<Context, 'scale' | 'folder' | 'redisUrl' | 'rabbitUrl' | 'postgresUrl' | 'mongodbUrl'> {
  isWide: boolean;
  rowId: string;
  contenderIndex: number;
  rounds: number;
}

export interface Measurement {
  count: number;
  /** The median of the rounds; for `max`, the worst. */
  figures: Figures;
  rounds: Figures[];
  series: Context['series'];
}

/** A round that waits for a lost message would otherwise wait for ever. */
const ROUND_MAX_MS = 120_000;

export async function measure(order: Order): Promise<() => Promise<Measurement>> {
  const [{ contenders, isOnce }] = (order.isWide ? WIDE_ROWS : ROWS).filter(({ id }) => id === order.rowId);
  const contender = contenders[order.contenderIndex];
  const closers: (() => unknown)[] = [];
  const count = scaled(contender.count, order.scale);
  const context: Context = { ...order, count, series: [], defer: (close) => closers.unshift(close) };
  const round = await contender.setUp(context);

  return async () => {
    const iterations = isOnce ? 1 : order.rounds;
    const bench = new Bench({ iterations, time: 0, warmup: !isOnce, warmupIterations: 1, warmupTime: 0, throws: true });
    const all: Figures[] = [];
    const watchdog = setTimeout(giveUp, ROUND_MAX_MS * Math.max(1, order.scale));
    // No forced collection here: it throws away V8's maps, and leaves `process.nextTick` slow for good.
    const beforeEach = (): void => void watchdog.refresh();
    // A round holds its own clock, because filling and checking must stay outside it.
    bench.add(contender.name, async () => void all.push(await round()), { beforeEach });
    await bench.run();
    for (const close of closers) await close();
    const rounds = all.slice(-iterations);
    return { count, figures: summarize(rounds), rounds, series: context.series };
  };
}

function giveUp(): never {
  throw new Error('The round did not end. A message may be lost.');
}

function summarize(rounds: readonly Figures[]): Figures {
  const figures: Figures = {};
  for (const metric of Object.keys(rounds[0]) as Metric[]) {
    const sorted = Float64Array.from(rounds, (round) => round[metric] as number).sort();
    const last = sorted.length - 1;
    figures[metric] = metric === 'max' ? sorted[last] : (sorted[last >> 1] + sorted[(last + 1) >> 1]) / 2;
  }
  return figures;
}
