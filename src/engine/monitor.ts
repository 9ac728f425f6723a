/** What the engine observes and does not store: rates, pressure, and what forwarders say of themselves. */
import type { ForwarderState } from '../base/message.js';
import { isFailing } from '../base/stats.js';
import type { Request } from '../ipc/calls.js';
import type { Catalog } from './queues/catalog.js';
import type { QueueState } from './queues/queue-state.js';
import type { Turn } from './turn.js';

const SAMPLE_EVERY_MS = 1000;
const SAMPLE_COUNT = 3;
const PRESSURE_RATIO = 0.8;
const RELIEF_RATIO = 0.7;

type Sample = Readonly<{ number: number; atMs: number; usedBytes: number }>;
type Status = Readonly<{ state: ForwarderState; lastError: string | null }>;

export class Monitor {
  readonly #turn: Turn;
  readonly #samples: Sample[] = [];
  readonly #reports = new Map<number, Request<'report'>>();
  #underPressure = false;

  constructor(turn: Turn) {
    this.#turn = turn;
  }

  sample(catalog: Catalog): void {
    const atMs = this.#turn.steadyMs;
    if (atMs - (this.#samples.at(-1)?.atMs ?? -Infinity) < SAMPLE_EVERY_MS) return;
    catalog.updateSums();
    const sample = { number: ++this.#turn.sampleNumber, atMs, usedBytes: catalog.row.sums.usedBytes };
    if (this.#samples.push(sample) > SAMPLE_COUNT) this.#samples.shift();
    for (const key of this.#reports.keys()) if (!catalog.loaded.get(key)?.row.forwarder) this.#reports.delete(key);
  }

  checkPressure({ row: { maxBytes, sums } }: Catalog): void {
    const { usedBytes } = sums;
    const usageRatio = usedBytes / maxBytes;
    if (usageRatio < RELIEF_RATIO) this.#underPressure = false;
    if (usageRatio < PRESSURE_RATIO || this.#underPressure) return;
    this.#turn.emit({ event: 'pressure', detail: { usedBytes, maxBytes, usageRatio } });
    this.#turn.afterCommit(() => {
      this.#underPressure = true;
    });
  }

  report(queue: QueueState, report: Request<'report'>): void {
    if (queue.row.forwarder?.epoch !== report.epoch) return;
    this.#reports.set(queue.key, report);
    queue.edit(); // Its limits depend on whether it is being drained.
    const { event, lastError } = report;
    if (event === 'up') this.#turn.emit({ event, detail: { queue: queue.name } });
    else if (event) this.#turn.emit({ event, detail: { queue: queue.name, reason: lastError ?? '' } });
  }

  statusOf(key: number, epoch: string): Status {
    const report = this.#reports.get(key);
    return report?.epoch === epoch ? report : { state: 'live', lastError: null };
  }

  stateOf({ key, row }: QueueState): ForwarderState | undefined {
    return row.forwarder ? this.statusOf(key, row.forwarder.epoch).state : undefined;
  }

  /** Whether the queue has a forwarder that sends nothing. */
  isStuck(queue: QueueState): boolean {
    const state = this.stateOf(queue);
    return isFailing(state) || state === 'paused';
  }

  /** Over the last few seconds. */
  ratesOf({ usage, row }: QueueState): readonly [pushed: number, delivered: number] {
    const [pushed, delivered] = usage.since(this.#samples[0]?.number ?? 0, row);
    return [this.#perSecond(pushed), this.#perSecond(delivered)];
  }

  /** `null` unless the store has grown in the last few seconds. */
  fullInMs(usedBytes: number, maxBytes: number): number | null {
    const growth = this.#perSecond(usedBytes - (this.#samples[0]?.usedBytes ?? usedBytes));
    return growth > 0 ? Math.round((Math.max(0, maxBytes - usedBytes) / growth) * 1000) : null;
  }

  #perSecond(change: number): number {
    const elapsedMs = this.#turn.steadyMs - (this.#samples[0]?.atMs ?? 0);
    return Math.round((change * 100_000) / Math.max(elapsedMs, SAMPLE_EVERY_MS)) / 100;
  }
}
