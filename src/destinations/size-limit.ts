/**
 * A server, or a proxy before it, may hang up on a request that is too large, which looks like an outage. The forwarder
 * cannot make a batch in doubt smaller, so the destination learns the limit and sends the batch in parts.
 */
import { performance } from '../base/clock.js';
import { type SendContext, SendError } from './contract.js';

const PART_MIN_BYTES = 16_384;
/** The failures may have been the network's, so whole batches are tried again after this long. */
const REMEMBER_MS = 600_000;
const FAILING_MAX = 10_000;

type Sending = Pick<SendContext, 'batch' | 'unblocked'>;

/** How large a request gets through, as far as failures tell. */
export class SizeLimit {
  #maxBytes = Infinity;
  #untilMs = 0;
  /** The epochs whose last send went unanswered. Kept for each forwarder, since another's success may be of a smaller batch. */
  readonly #failing = new Set<string>();
  readonly #sending = new Set<Sending>();

  get maxBytes(): number {
    return performance.now() < this.#untilMs ? this.#maxBytes : Infinity;
  }

  isFailing({ batch }: Sending): boolean {
    return this.#failing.has(batch.epoch);
  }

  /** Learns from one send. `unansweredBytes` gives the batch's size if no reply explains the error, and otherwise 0. */
  async watch(context: Sending, send: () => Promise<void>, unansweredBytes: (error: unknown) => number): Promise<void> {
    this.#sending.add(context);
    try {
      await send();
      this.#failing.delete(context.batch.epoch);
    } catch (error) {
      const sizeBytes = error instanceof SendError ? 0 : unansweredBytes(error);
      if (sizeBytes > PART_MIN_BYTES) this.#failed(context, sizeBytes);
      throw error;
    } finally {
      this.#sending.delete(context);
    }
  }

  /** Many parts take many round trips. So each restarts the deadline, also of the sends that wait their turn behind it. */
  partAnswered(): void {
    for (const context of this.#sending) context.unblocked();
  }

  lowerTo(sizeBytes: number): void {
    this.#maxBytes = Math.max(PART_MIN_BYTES, Math.floor(Math.min(sizeBytes, this.maxBytes)));
    this.#untilMs = performance.now() + REMEMBER_MS;
  }

  #failed(context: Sending, sizeBytes: number): void {
    if (this.isFailing(context)) this.lowerTo(Math.min(sizeBytes, this.maxBytes) / 4);
    // A forwarder that closes while it fails leaves its epoch behind.
    if (this.#failing.size === FAILING_MAX) this.#failing.clear();
    this.#failing.add(context.batch.epoch);
  }
}

export type Part = readonly [start: number, end: number];

/** Divides so many items, in order, into parts of at most `maxBytes`. An item that is larger goes alone. */
export function* partsWithin(maxBytes: number, count: number, sizeAt: (index: number) => number): Generator<Part> {
  let start = 0;
  for (let index = 0, partBytes = 0; index < count && maxBytes < Infinity; index++) {
    const sizeBytes = sizeAt(index);
    partBytes += sizeBytes;
    if (partBytes <= maxBytes || index === start) continue;
    yield [start, index];
    start = index;
    partBytes = sizeBytes;
  }
  if (start < count) yield [start, count];
}
