/**
 * Reads the store's figures a page at a time. The first page has the queues that were asked for by name and those in
 * memory. The rest come from the index by size, the larger first. A queue may be on several pages, but none is missed.
 */

import { isFailing, type QueueStats } from '../base/stats.js';
import type { Reply, Request } from '../ipc/calls.js';
import { queueKeyOf } from '../ring/envelope.js';
import { after, next } from '../wal/keys.js';
import { Category, categoryOf } from '../wal/queue-index.js';
import { newQueueRow, type ReadonlyRow, usedBytesOf } from '../wal/schema.js';
import { Table } from '../wal/tables.js';
import type { Context } from './context.js';
import { isAtWork } from './jobs/consumer-state.js';
import type { JobLeases } from './jobs/leases.js';
import { activeCountOf } from './jobs/runs.js';
import type { Monitor } from './monitor.js';
import type { Catalog } from './queues/catalog.js';
import type { QueueState } from './queues/queue-state.js';

const FIRST_PAGE_QUEUES = 128;
const PAGE_QUEUES = 1000;

export class StatsReader {
  readonly #context: Context;
  readonly #catalog: Catalog;
  readonly #jobs: JobLeases;
  readonly #monitor: Monitor;

  constructor(context: Context, catalog: Catalog, jobs: JobLeases, monitor: Monitor) {
    this.#context = context;
    this.#catalog = catalog;
    this.#jobs = jobs;
    this.#monitor = monitor;
  }

  /** A cursor is the store's sequence at the last page, how many more idle queues are wanted, and a key. */
  read({ names, queueLimit, idleLimit, allUpTo = 0, from }: Request<'stats'>): Reply<'stats'> {
    const catalog = this.#catalog;
    const idleCount = catalog.row.sums.queueCount <= allUpTo ? Infinity : idleLimit;
    const [sinceSequence, ...rest] = from ?? [-1, idleCount, Table.BY_SIZE];
    let [idleLeftCount, ...start] = rest;
    let leftCount = queueLimit;
    const listed = new Map<number, [string, QueueStats]>();
    const list = (key: number, row: ReadonlyRow | undefined): void => {
      const hasReader = !!catalog.loaded.get(key)?.hasReader;
      if (!row || listed.has(key) || leftCount <= 0) return;
      if (!hasReader && categoryOf(row) >= Category.LIMITED && (!wasUsed(row) || idleLeftCount-- <= 0)) return;
      leftCount--;
      listed.set(key, [row.name ?? `unnamed-${key}`, this.#statsOf(key, row)]);
    };

    for (const name of from ? [] : names) {
      const key = queueKeyOf(name);
      listed.set(key, [name, this.#statsOf(key, catalog.rowOf(key) ?? newQueueRow())]);
      leftCount--;
    }
    if (leftCount > 0) for (const { key, row } of this.#loadedSince(sinceSequence)) list(key, row);
    // Queues that changed since the last page may be repeats, so they do not count against this page's limit.
    if (from) leftCount = queueLimit;
    const end = idleLeftCount > 0 ? after([Table.BY_SIZE]) : [Table.BY_SIZE, Category.LIMITED];
    // The first page is short, since it may well run into the idle queues.
    const pageCount = Math.min(from ? PAGE_QUEUES : FIRST_PAGE_QUEUES, leftCount);
    const entries = pageCount > 0 ? this.#context.rows.keys(start, end, pageCount) : [];
    for (const [, category, , key] of entries)
      if (category < Category.LIMITED || idleLeftCount > 0) list(key, catalog.rowOf(key));

    catalog.updateSums();
    const { maxBytes, sums, sequence } = catalog.row;
    const { usedBytes, backlogCount, delayedCount, deadCount, queueCount } = sums;
    const last = entries.at(-1);
    const hasMore = last && entries.length === pageCount && (last[1] < Category.LIMITED || idleLeftCount > 0);
    return {
      usedBytes,
      maxBytes,
      usageRatio: usedBytes / maxBytes,
      fullInMs: this.#monitor.fullInMs(usedBytes, maxBytes),
      queueCount,
      messages: { waiting: backlogCount, delayed: delayedCount, dead: deadCount },
      // The engine never sees a refused push. The caller fills in this count, and each queue's, from the ring.
      totals: { refused: 0 },
      queues: [...listed.values()],
      next: hasMore ? [sequence, idleLeftCount, ...next(last)] : undefined,
    };
  }

  /** Those that are down or blocked first, then those with a reader, then the larger, then the more recent. */
  #loadedSince(sequence: number): QueueState[] {
    const urgencyOf = (queue: QueueState): number =>
      isFailing(this.#monitor.stateOf(queue)) ? 2 : Number(queue.hasReader);
    return [...this.#catalog.loaded.values()]
      .filter((queue) => queue.changedAt > sequence)
      .sort(
        (left, right) =>
          urgencyOf(right) - urgencyOf(left) || right.usedBytes - left.usedBytes || right.usedAtMs - left.usedAtMs,
      );
  }

  #statsOf(key: number, row: ReadonlyRow): QueueStats {
    const { nowMs } = this.#context;
    const queue = this.#catalog.loaded.get(key);
    const oldestAt = queue ? this.#oldestAt(queue) : row.oldestAt;
    const [pushedPerSecond, deliveredPerSecond] = queue ? this.#monitor.ratesOf(queue) : [0, 0];
    // Batches in doubt that no forwarder has taken up are held, but nobody is working on them.
    const isAbandoned = row.batches.length > 0 && !row.forwarder;
    const active = !queue || isAbandoned ? 0 : activeCountOf(this.#jobs, queue);
    const stats: QueueStats = {
      waiting: row.backlog.count - active,
      delayed: row.delayed.count,
      active,
      dead: row.dead.count,
      dropped: row.totals.dropped,
      oldestAgeMs: Math.max(0, nowMs - (oldestAt ?? nowMs)),
      usedBytes: usedBytesOf(row),
      paused: row.paused,
      consumers: queue ? this.#jobs.consumersOf(queue).filter(isAtWork).length : 0,
      schedules: row.schedules?.count ?? 0,
      totals: { ...row.totals } as QueueStats['totals'],
      pushedPerSecond,
      deliveredPerSecond,
    };
    if (row.maxBytes !== undefined) stats.maxBytes = row.maxBytes;
    if (row.overflow !== undefined) stats.overflow = row.overflow;
    if (row.forwarder) {
      const { state, lastError } = this.#monitor.statusOf(key, row.forwarder.epoch);
      const status = { state, lastError };
      stats.forwarder = {
        ...(row.paused ? { state: 'paused', lastError: null } : status),
        perSecond: deliveredPerSecond,
      };
    }
    return stats;
  }

  #oldestAt(queue: QueueState): number | undefined {
    if (queue.row.backlog.count === 0) return undefined;
    const oldestAt = queue.findOldestAt();
    // Lets go of the blocks that it read.
    queue.backlog.flush();
    return oldestAt;
  }
}

function wasUsed(row: ReadonlyRow): boolean {
  return row.totals.pushed > 0 || categoryOf(row) === Category.LIMITED;
}
