/** The columns of the wide matrix, and a store set up for one of them. Each column changes one thing from the first. */
import type { CodecName, PushOptions, Queue, Store } from 'spillway';
import { type Figures, rateOf } from '../harness/figures.js';
import { checkCount, inTurns, listOf, sms } from '../harness/messages.js';
import type { Context } from '../harness/row.js';
import { openStore } from './spillway.js';

export interface Column {
  name: string;
  count: number;
  value(): unknown;
  queueCount?: number;
}

const USUAL_BACKLOG = 20_000;

function ofSize(bytes: number): () => unknown {
  return () => ({ text: 'x'.repeat(bytes - '{"text":""}'.length) });
}

/** About 1 KB, like the next. */
const nested = () => ({
  order: { id: 7, lines: listOf(14, (line) => ({ line, item: { sku: 'A-17', tags: ['new', 'red'] }, price: 12.5 })) },
});
const nonAscii = () => ({ text: 'Grüße, お届け完了 📦 '.repeat(34) });

export const COLUMNS: readonly Column[] = [
  { name: '100B', count: USUAL_BACKLOG, value: () => sms(0) },
  { name: '16B', count: USUAL_BACKLOG, value: ofSize(16) },
  { name: '1KB', count: USUAL_BACKLOG, value: ofSize(2 ** 10) },
  { name: '64KB', count: 500, value: ofSize(2 ** 16) },
  { name: '4MB', count: 10, value: ofSize(2 ** 22) },
  { name: 'nested', count: USUAL_BACKLOG, value: nested },
  { name: 'non-ASCII', count: USUAL_BACKLOG, value: nonAscii },
  { name: '1000-queues', count: USUAL_BACKLOG, value: () => sms(0), queueCount: 1000 },
  { name: '10x-backlog', count: 10 * USUAL_BACKLOG, value: () => sms(0) },
];

type Site = Pick<Context, 'folder' | 'count' | 'defer'>;
type Counted = 'waiting' | 'delayed' | 'dead';

/** `count` equal messages, spread evenly over the queues. */
export class WideCase {
  readonly store: Store;
  readonly queues: Queue[];
  readonly value: unknown;
  readonly perQueue: number;
  readonly count: number;

  static async open(context: Site, column: Column, codec?: CodecName): Promise<WideCase> {
    const store = await openStore(context, { maxWaitMs: 60_000 });
    return new WideCase(
      context,
      column,
      store.on('dead', () => {}),
      codec,
    );
  }

  private constructor(context: Site, column: Column, store: Store, codec: CodecName | undefined) {
    this.store = store;
    this.queues = listOf(Math.min(context.count, column.queueCount ?? 1), (at) => store.queue(`q${at}`, { codec }));
    this.value = column.value();
    this.perQueue = Math.ceil(context.count / this.queues.length);
    this.count = this.perQueue * this.queues.length;
  }

  /** Does `step` once for each message, taking the queues in turn, and flushes. */
  async each(step: (queue: Queue, index: number) => unknown): Promise<void> {
    await inTurns(this.count, (index) => step(this.queues[index % this.queues.length], index));
    await this.store.flush();
  }

  fill(options?: PushOptions): Promise<void> {
    return this.each((queue) => queue.push(this.value, options));
  }

  /** Works on all queues at once. Each returns how many messages it handled, and together that must be all. */
  async onAll(work: (queue: Queue) => Promise<number>): Promise<void> {
    const counts = await Promise.all(this.queues.map(work));
    checkCount(
      'Messages handled',
      counts.reduce((sum, count) => sum + count),
      this.count,
    );
  }

  /** The rate of `work`, which handles every message. */
  async perMessage(work: () => Promise<unknown>): Promise<Figures> {
    const messageSize = Buffer.byteLength(JSON.stringify(this.value));
    return { ...(await rateOf(this.count, work)), messageSize };
  }

  /** Checks that the store holds every message in `state`, or nothing at all, and empties it. */
  async clear(state: Counted | 'none'): Promise<void> {
    if (state !== 'none') await this.onAll((queue) => queue.purge({ state }));
    const all = Object.values((await this.store.stats()).queues);
    checkCount(
      'Messages left',
      all.reduce((sum, each) => sum + each.waiting + each.delayed + each.active + each.dead, 0),
      0,
    );
  }
}

/** Starts a reader, which calls `see` for each message that it decodes, and stops it when the queue is empty. */
export async function readAll(
  queue: Queue,
  start: (see: (data: unknown) => void) => { close(): Promise<unknown> },
): Promise<number> {
  let count = 0;
  const reader = start((data) => {
    if (data !== undefined) count++;
  });
  await queue.onEmpty();
  await reader.close();
  return count;
}

export function consumeAll(queue: Queue): Promise<number> {
  return readAll(queue, (see) => queue.consume((job) => see(job.data)));
}

/** For another process: pushes to the store, or consumes all of it. */
export async function neighbour({ folder, count, columnName }: { folder: string; count: number; columnName: string }) {
  const [column] = COLUMNS.filter(({ name }) => name === columnName);
  const wide = await WideCase.open({ folder, count, defer() {} }, column);
  return (role: 'producer' | 'consumer') => (role === 'producer' ? wide.fill() : wide.onAll(consumeAll));
}
