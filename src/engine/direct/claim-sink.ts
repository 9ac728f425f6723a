/** Stands before the intake's sink. It keeps out what readers have delivered, and notes what they are still at. */
import type { Region } from '../../base/region.js';
import { directEpochOf, type TapTable } from '../../ipc/taps.js';
import { queueKeyAt } from '../../ring/envelope.js';
import type { RecordSink } from '../../ring/intake.js';
import { routeOf } from '../../ring/lane-scan.js';
import { ticketAt } from '../../ring/record.js';
import { holdAsBatch, UNSPLIT } from '../batches/spans.js';
import type { JobLeases } from '../jobs/leases.js';
import { findMessages, type InBacklog, ticketOfFound } from '../queues/lookup.js';
import type { QueueState } from '../queues/queue-state.js';
import type { Claims } from './claims.js';

export type Tapped = Readonly<{ queue: QueueState; claims: Claims }>;
/** `stored`: the tickets of the claimed records that have gone on to the store. */
type Reading = Tapped & { readonly stored: number[]; isPast: boolean };

export class ClaimSink implements RecordSink {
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

  /** Once the sink has stored them, the claimed records get their leases and batches, as if the engine had handed them out. */
  adopt(leases: JobLeases): void {
    for (const { queue, claims, stored, isPast } of this.#readings.values()) {
      const found = stored.length > 0 ? (findMessages(queue, stored, () => true).found as InBacklog[]) : [];
      const unleased = found.filter((place) => !leases.adopt(queue, place, claims.jobs.get(ticketOfFound(place))));
      const { direct } = queue.row;
      if (!direct) continue;
      const number = claims.of(stored[0]) === 'maybe-sent' ? UNSPLIT : claims.batchNumber;
      if (unleased.length > 0)
        holdAsBatch(queue, { epoch: directEpochOf(direct.epoch), number, onceOnly: direct.onceOnly }, unleased);
      // Otherwise a power cut would put later messages in doubt, and they would overtake the ones that are stored now.
      if (isPast) queue.edit().direct = undefined;
    }
  }

  #switchTo(key: number): void {
    this.#key = key;
    let reading = this.#readings.get(key);
    const tapped = reading ? undefined : this.#tappedOf(key);
    if (tapped) {
      reading = { ...tapped, stored: [], isPast: false };
      this.#readings.set(key, reading);
    }
    this.#reading = reading?.isPast ? undefined : reading;
  }

  #isDelivered(reading: Reading, region: Region, offset: number): boolean {
    const route = routeOf(region, offset, false);
    if (route === 'declaration' || route === 'delayed') return false;
    const { queue, claims, stored } = reading;
    const ticket = ticketAt(region, offset);
    const claim = route === 'direct' ? claims.of(ticket) : 'unclaimed';
    if (claim === 'delivered') queue.passOver(region, offset, this.#table.residenceOf(ticket));
    else if (claim !== 'unclaimed') stored.push(ticket);
    else if (route !== 'direct' || ticket > claims.highestTicket) {
      reading.isPast = true;
      this.#reading = undefined;
    }
    return claim === 'delivered';
  }
}
