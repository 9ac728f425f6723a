/** What the engine observes and does not store: rates, pressure, and what forwarders say of themselves. */

import type { QueueStats } from '../base/stats.js';
import type { Reply, Request } from '../ipc/calls.js';
import { enqueuedAt } from '../ring/envelope.js';
import { RecordState } from '../wal/block.js';
import type { Context } from './context.js';
import type { JobLeases } from './jobs/leases.js';
import type { Catalog } from './queues/catalog.js';
import type { QueueState } from './queues/queue-state.js';

const SAMPLE_EVERY_MS = 1000;
const SAMPLE_COUNT = 3;
const PRESSURE_RATIO = 0.8;
const RELIEF_RATIO = 0.7;

type Sample = Readonly<{
  atMs: number;
  usedBytes: number;
  totals: Map<number, readonly [pushed: number, delivered: number]>;
}>;

export class Monitor {
  readonly #context: Context;
  readonly #samples: Sample[] = [];
  readonly #reports = new Map<number, Request<'report'>>();
  #underPressure = false;

  constructor(context: Context) {
    this.#context = context;
  }

  sample(catalog: Catalog): void {
    const atMs = this.#context.steadyMs;
    if (atMs - (this.#samples.at(-1)?.atMs ?? -Infinity) < SAMPLE_EVERY_MS) return;
    const totals: Sample['totals'] = new Map();
    for (const { key, row } of catalog.queues.values()) totals.set(key, [row.totals.pushed, row.totals.delivered]);
    if (this.#samples.push({ atMs, usedBytes: catalog.usedBytes, totals }) > SAMPLE_COUNT) this.#samples.shift();
  }

  checkPressure({ usedBytes, row: { maxBytes } }: Catalog): void {
    const usageRatio = usedBytes / maxBytes;
    if (usageRatio < RELIEF_RATIO) this.#underPressure = false;
    if (usageRatio < PRESSURE_RATIO || this.#underPressure) return;
    this.#context.emit({ event: 'pressure', detail: { usedBytes, maxBytes, usageRatio } });
    this.#context.afterCommit(() => {
      this.#underPressure = true;
    });
  }

  report(queue: QueueState, report: Request<'report'>): void {
    if (queue.row.forwarder?.epoch !== report.epoch) return;
    this.#reports.set(queue.key, report);
    const { event, lastError } = report;
    if (event === 'up') this.#context.emit({ event, detail: { queue: queue.name } });
    else if (event) this.#context.emit({ event, detail: { queue: queue.name, reason: lastError ?? '' } });
  }

  stats(catalog: Catalog, jobs: JobLeases, isListed: (queue: QueueState) => boolean): Reply<'stats'> {
    const queues = [...catalog.queues.values()]
      .filter(isListed)
      .map((queue): [string, QueueStats] => [queue.name, this.#queueStats(catalog, jobs, queue)])
      .sort(([left], [right]) => (left < right ? -1 : 1));
    const { usedBytes } = catalog;
    const { maxBytes } = catalog.row;
    const growth = this.#perSecond(usedBytes - (this.#samples[0]?.usedBytes ?? usedBytes));
    const fullInMs = growth > 0 ? Math.round((Math.max(0, maxBytes - usedBytes) / growth) * 1000) : null;
    return { usedBytes, maxBytes, usageRatio: usedBytes / maxBytes, fullInMs, queues };
  }

  #perSecond(change: number): number {
    const elapsedMs = this.#context.steadyMs - (this.#samples[0]?.atMs ?? 0);
    return Math.round((change * 100_000) / Math.max(elapsedMs, SAMPLE_EVERY_MS)) / 100;
  }

  #queueStats(catalog: Catalog, jobs: JobLeases, queue: QueueState): QueueStats {
    const { row, backlog } = queue;
    let oldestAt = this.#context.nowMs;
    if (row.backlog.count > 0) {
      for (const [block, index] of catalog.touch(queue).backlog.heads((state) => state !== RecordState.DONE)) {
        oldestAt = Math.min(oldestAt, enqueuedAt(block.region, block.offsets[index]));
      }
    }
    const [pushed, delivered] = this.#samples[0]?.totals.get(queue.key) ?? [0, 0];
    // Batches in doubt that no forwarder has taken up are held, but nobody is working on them.
    const active = row.batches.length > 0 && !row.forwarder ? 0 : backlog.heldCount - jobs.notRunning(queue).length;
    const stats: QueueStats = {
      waiting: row.backlog.count - active,
      delayed: row.delayed.count,
      active,
      dead: row.dead.count,
      dropped: row.totals.dropped,
      oldestAgeMs: this.#context.nowMs - oldestAt,
      usedBytes: queue.usedBytes,
      paused: row.paused,
      totals: { ...row.totals },
      pushedPerSecond: this.#perSecond(row.totals.pushed - pushed),
      deliveredPerSecond: this.#perSecond(row.totals.delivered - delivered),
    };
    if (row.forwarder) {
      const report = this.#reports.get(queue.key);
      const { state, lastError } =
        report?.epoch === row.forwarder.epoch ? report : { state: 'live' as const, lastError: null };
      stats.forwarder = { state: row.paused ? 'paused' : state, lastError, perSecond: stats.deliveredPerSecond };
    }
    return stats;
  }
}
