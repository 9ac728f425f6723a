/** The batches that a forwarder takes from its tap, one at a time. The engine hears of one only if it must. */
import { wallMs } from '../../base/clock.js';
import { CellState } from '../../ipc/board.js';
import { HAND_OUT_BYTES, HAND_OUTS_PER_STORE, UNCOUNTED_BYTES } from '../../ipc/calls.js';
import { FORWARDER } from '../../ipc/taps.js';
import { sizeAt } from '../../ring/record.js';
import { type Taken, Tap } from '../direct/tap.js';
import { RecordMessage } from '../messages.js';
import type { Session } from '../session.js';
import type { Batch, Fill } from './source.js';

export class DirectBatches<T> {
  readonly tap: Tap;
  readonly #session: Session;
  /** The one that has been taken, and of which nothing is settled. */
  #out: Readonly<{ batch: Batch<T>; taken: Taken }> | undefined;

  constructor(session: Session, queue: string, onRecords: () => void) {
    this.#session = session;
    this.tap = new Tap(session, queue, FORWARDER, onRecords);
  }

  take({ count, bodyBytes = HAND_OUT_BYTES, recordBytes }: Fill, epoch: string): Batch<T> | undefined {
    if (this.#out) return undefined;
    const { tap } = this;
    const maxBytes = Math.min(recordBytes, this.#session.producer.control.limits.maxBytes / HAND_OUTS_PER_STORE);
    const taken = tap.take(
      (fitted, sizeBytes) => fitted <= count && sizeBytes <= Math.min(maxBytes, bodyBytes + fitted * UNCOUNTED_BYTES),
    );
    if (!taken) return undefined;
    if (!this.#session.board.move(taken.cell, taken.serial, CellState.OFFERED, CellState.STARTED))
      return tap.giveBack(taken);
    const { region, start, end } = taken;
    const messages: RecordMessage<T>[] = [];
    for (let offset = start; offset < end; offset += sizeAt(region, offset))
      messages.push(new RecordMessage(region, offset));
    const batch = {
      epoch,
      number: taken.ticket,
      messages,
      sizeBytes: end - start,
      more: tap.hasWaiting,
      buriedInARow: 0,
      hasProgress: false,
      inDoubt: false,
    };
    this.#out = { batch, taken };
    return batch;
  }

  /** Returns true if the batch has been delivered before the engine could store it, so that no call is needed. */
  settle(batch: Batch<T>, isWhole: boolean): boolean {
    if (this.#out?.batch !== batch) return false;
    const { taken } = this.#out;
    const { tap } = this;
    this.#out = undefined;
    if (!isWhole) {
      tap.block();
      return false;
    }
    const nowMs = wallMs();
    for (const message of batch.messages)
      this.#session.taps.noteResidence(RecordMessage.ticketOf(message), nowMs - message.enqueuedAt);
    return this.#session.board.move(taken.cell, taken.serial, CellState.STARTED, CellState.DONE) && tap.collect();
  }

  /** For a forwarder that puts its batches back. */
  leave(): void {
    this.#out = undefined;
    this.tap.close();
  }
}
