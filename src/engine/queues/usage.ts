import type { ReadonlyRow } from '../../wal/schema.js';

const SAMPLES_KEPT = 4;

/** What the engine observes of one loaded queue, and does not store. */
export class Usage {
  /** In this turn: what was pushed, what retries and dead letters added, and what overflowed. */
  pushedBytes = 0;
  grownBytes = 0;
  overflowedBytes = 0;
  /** What the queue held when those three were last cleared. */
  startBytes: number;
  /** Threads have yet to be told of a change to its own limits. */
  hasNewLimits = false;
  readerAnnouncedAtMs = -Infinity;
  /** Retries and dead letters since the last delivery. */
  failureStreak = 0;
  /** Its totals before its first change after each of the last few samples of the store. */
  #samples: (readonly [sample: number, pushed: number, delivered: number])[] = [];
  #lastSample = -1;

  constructor(usedBytes: number) {
    this.startBytes = usedBytes;
  }

  noteTotals(sample: number, { totals }: ReadonlyRow): void {
    if (sample === this.#lastSample) return;
    this.#lastSample = sample;
    this.#samples = [...this.#samples.slice(1 - SAMPLES_KEPT), [sample, totals.pushed, totals.delivered]];
  }

  /** How many messages were pushed and delivered since a sample. */
  since(sample: number, { totals }: ReadonlyRow): readonly [pushed: number, delivered: number] {
    const then = this.#samples.find(([number]) => number >= sample);
    return then ? [Math.max(0, totals.pushed - then[1]), Math.max(0, totals.delivered - then[2])] : [0, 0];
  }

  startTurn(usedBytes: number): void {
    this.pushedBytes = 0;
    this.grownBytes = 0;
    this.overflowedBytes = 0;
    this.startBytes = usedBytes;
  }
}
