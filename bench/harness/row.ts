/** What a benchmark declares. A row is one piece of work, and its contenders are the ways to do it. */
import type { Figures } from './figures.js';
import type { Target } from './targets.js';

export type Need =
  | 'redis'
  | 'rabbitmq'
  | 'postgres'
  | 'postgres-peers'
  | 'mongodb'
  | 'memcached'
  | 'kcat'
  | 'sqlite'
  | 'wrk'
  | 'slow-sync'
  | 'bun';

export interface Context {
  /** The contender's `count`, scaled. */
  readonly count: number;
  readonly scale: number;
  /** Empty, and removed afterwards. */
  readonly folder: string;
  readonly redisUrl: string;
  readonly rabbitUrl: string;
  readonly postgresUrl: string;
  readonly mongodbUrl: string;
  /** Points for a chart, as seconds and a value. */
  readonly series: [number, number][];
  /** Runs after the last round, latest first. */
  defer(close: () => unknown): void;
}

/** What it takes to open a queue, Spillway's or a peer's. */
export type Site = Pick<Context, 'folder' | 'redisUrl' | 'defer'>;

/** Does the work once, throws unless every message arrived, and leaves things ready for the next round. */
export type Round = () => Promise<Figures>;

export interface Contender {
  name: string;
  guarantee: string;
  /** The size of a round: messages, unless the row says otherwise. */
  count: number;
  needs?: readonly Need[];
  targets?: readonly Target[];
  /** Runs in a process of its own, and is not timed. */
  setUp(context: Context): Promise<Round>;
}

export interface Row {
  id: string;
  title: string;
  /** One long round, with no round before it to warm up, in place of several short ones. */
  isOnce?: boolean;
  /** Targets compare with the first. */
  contenders: readonly Contender[];
}

export function aiming(contender: Contender, ...targets: Target[]): Contender {
  return { ...contender, targets };
}

export function scaled(count: number, scale: number): number {
  return Math.max(1, Math.round(count * scale));
}
