/** Stands before the intake's sink. It keeps out what readers have delivered, and notes what they are still at. */
import assert from 'node:assert/strict';
import type { Region } from '../../base/region.js';
import type { TapTable } from '../../ipc/taps.js';
import { queueKeyAt } from '../../ring/envelope.js';
import type { RecordSink } from '../../ring/intake.js';
import { routeOf } from '../../ring/lane-scan.js';
import { ticketAt } from '../../ring/record.js';
import { holdAsBatch, UNSPLIT } from '../batches/spans.js';
import type { JobLeases } from '../jobs/leases.js';
import { findMessages, type InBacklog, ticketOfFound } from '../queues/lookup.js';
import type { QueueState } from '../queues/queue-state.js';
import type { Takings } from './takings.js';

export type Tapped = Readonly<{ queue: QueueState; takings: Takings }>;
/**
 * `stored`: the tickets of the taken records that have gone on to the store. `isBeyondTakings`: a record has come that no
 * reader took, so none took a later one either.
 */
type Reading = Tapped & { readonly stored: number[]; isBeyondTakings: boolean };

export class TakingsSink implements RecordSink {
  readonly #sink: RecordSink;
  readonly #table: TapTable;
  readonly #tappedOf: (queueKey: number) => Tapped | undefined;
  readonly #readings = new Map<number, Reading>();
  #key = Number.NaN;
  #reading: Reading | undefined;

  constructor(sink: RecordSink, table: TapTable, tappedOf: (queueKey: number) => Tapped | undefined) {
    this.#sink = sink;
    this.#table = table;
    this.#tappedOf = tappedOf;
  }

  get hasEnough(): boolean | undefined {
    return this.#sink.hasEnough;
  }

  accept(region: Region, offset: number, sizeBytes: number): void {
    const key = queueKeyAt(region, offset);
    if (key !== this.#key) this.#switchTo(key);
    if (!this.#reading || !this.#isDelivered(this.#reading, region, offset))
      this.#sink.accept(region, offset, sizeBytes);
  }

  damaged(path: string, position: number): void {
    this.#sink.damaged(path, position);
  }

  /** Once the sink has stored them, the taken records get their leases and batches, as if the engine had handed them out. */
  adopt(leases: JobLeases): void {
    for (const { queue, takings, stored, isBeyondTakings } of this.#readings.values()) {
      const found = stored.length > 0 ? (findMessages(queue, stored, () => true).found as InBacklog[]) : [];
      assert.equal(found.length, stored.length, 'What a reader has taken is stored as waiting.');
      const unleased = found.filter((place) => !leases.adopt(queue, place, takings.jobs.get(ticketOfFound(place))));
      const { direct } = queue.row;
      if (!direct) continue;
      const name = { epoch: direct.epoch, onceOnly: direct.onceOnly };
      if (unleased.length > 0 && takings.of(stored[0]) === 'maybe-sent')
        holdAsBatch(queue, { ...name, number: UNSPLIT, isMaybeSent: true }, unleased);
      else if (unleased.length > 0) holdAsBatch(queue, { ...name, number: takings.batchNumber }, unleased);
      // Otherwise a power cut would put later messages in doubt, and they would overtake the ones that are stored now.
      if (isBeyondTakings) queue.edit().direct = undefined;
    }
  }

  #switchTo(key: number): void {
    this.#key = key;
    let reading = this.#readings.get(key);
    const tapped = reading ? undefined : this.#tappedOf(key);
    if (tapped) {
      reading = { ...tapped, stored: [], isBeyondTakings: false };
      this.#readings.set(key, reading);
    }
    this.#reading = reading?.isBeyondTakings ? undefined : reading;
  }

  #isDelivered(reading: Reading, region: Region, offset: number): boolean {
    const route = routeOf(region, offset, false);
    if (route === 'declaration' || route === 'delayed') return false;
    const { queue, takings, stored } = reading;
    const ticket = ticketAt(region, offset);
    const taking = route === 'direct' ? takings.of(ticket) : 'untaken';
    if (taking === 'delivered') queue.deliverFromLane(region, offset, this.#table.residenceOf(ticket));
    else if (taking !== 'untaken') stored.push(ticket);
    else if (route !== 'direct' || ticket > takings.highestTicket) {
      reading.isBeyondTakings = true;
      this.#reading = undefined;
    }
    return taking === 'delivered';
  }
}
