/** One thread's view of all of a store's lanes. It reads each record once, and sorts them out to the thread's taps. */
import type { Region } from '../../base/region.js';
import type { Control } from '../../ring/control.js';
import { queueKeyAt } from '../../ring/envelope.js';
import { Gate } from '../../ring/gate.js';
import { LANES_MAX, LaneFile, laneIndexes, statedCapacity } from '../../ring/lane-file.js';
import { LaneScan, type Route, routeOf } from '../../ring/lane-scan.js';
import type { Producer } from '../../ring/producer.js';
import { ticketAt } from '../../ring/record.js';

/** A record in its lane. Its bytes can be trusted only while the gate stays as it is. */
export type Sighting = Readonly<{ frames: Region; offset: number; ticket: number; receiver: Receiver }>;

export interface Receiver {
  readonly queueKey: number;
  /** In ticket order. */
  receive(sighting: Sighting): void;
  /** Forgets what it has received, which comes again under this value of the gate. */
  restart(gate: number): void;
  /** Something in the lanes has to be stored before it may go on. */
  block(): void;
  /** This thread has pushed to its queue. False if it will not take that. */
  poke(): boolean;
}

export class LaneReader {
  readonly #folder: string;
  readonly #producer: Producer;
  readonly #control: Control;
  readonly #scan: LaneScan;
  readonly #receivers = new Map<number, Receiver>();
  #lanes: LaneFile[] = [];
  #engineNumber = 0;
  #gate = 0;
  #lanesMade: number | undefined;
  #scannedBelow = -1;
  #found: Sighting[] = [];

  constructor(folder: string, producer: Producer) {
    this.#folder = folder;
    this.#producer = producer;
    this.#control = producer.control;
    this.#scan = new LaneScan(producer.control.salt);
  }

  /** It takes the place of the last for its queue, since a queue has only one open tap. */
  add(receiver: Receiver): void {
    this.#receivers.get(receiver.queueKey)?.restart(this.#gate);
    this.#receivers.set(receiver.queueKey, receiver);
    this.#producer.onPush = this.#onPush;
    this.#restart();
  }

  has(receiver: Receiver): boolean {
    return this.#receivers.get(receiver.queueKey) === receiver;
  }

  delete(receiver: Receiver): void {
    if (this.has(receiver)) this.#receivers.delete(receiver.queueKey);
    if (this.#receivers.size === 0) this.#producer.onPush = undefined;
  }

  /** Hands out the records that are new. False if the gate is closed. */
  read(): boolean {
    const gate = this.#control.gate.value;
    if (!Gate.isOpen(gate)) return false;
    if (gate !== this.#gate) {
      this.#gate = gate;
      // A new engine may have made a damaged lane's file anew.
      const { engineNumber } = this.#control.bell;
      if (engineNumber !== this.#engineNumber) this.close();
      this.#engineNumber = engineNumber;
      this.#restart();
    }
    const counter = this.#control.nextTicket();
    if (counter === this.#scannedBelow) return true;
    const isWhole = this.#findLanes() && this.#scanBelow(counter);
    const found = this.#lanes.length > 1 ? this.#found.sort((left, right) => left.ticket - right.ticket) : this.#found;
    this.#found = [];
    this.#scannedBelow = counter;
    if (isWhole) for (const sighting of found) sighting.receiver.receive(sighting);
    else for (const receiver of this.#receivers.values()) receiver.block();
    return true;
  }

  close(): void {
    for (const file of this.#lanes.splice(0)) file.close();
    this.#lanesMade = undefined;
  }

  #restart(): void {
    this.#scan.rewind();
    this.#scannedBelow = -1;
    for (const receiver of this.#receivers.values()) receiver.restart(this.#gate);
  }

  /** As I1. But no record may be left out (T1), so a push that has its ticket and is held up is not passed. */
  #scanBelow(counter: number): boolean {
    for (const file of this.#lanes) {
      const isHeldUp = !file.isKnownVacant && !file.lane.spinUntilPublished() && !file.isVacant();
      if (isHeldUp || !this.#scan.advance(file.lane, counter, this.#visit)) return false;
    }
    return true;
  }

  readonly #visit = (frames: Region, offset: number, route: Route): boolean => {
    if (route === 'pointer') return false;
    const receiver = this.#receivers.get(queueKeyAt(frames, offset));
    if (receiver && route === 'direct')
      this.#found.push({ frames, offset, ticket: ticketAt(frames, offset), receiver });
    else if (route === 'needs-store') receiver?.block();
    return true;
  };

  readonly #onPush = (frames: Region, offset: number): boolean => {
    const receiver = this.#receivers.get(queueKeyAt(frames, offset));
    return receiver !== undefined && routeOf(frames, offset, false) === 'direct' && receiver.poke();
  };

  /** False if there is a lane that this thread cannot read, such as one whose file was deleted. */
  #findLanes(): boolean {
    const lanesMade = this.#control.lanesMade();
    if (lanesMade === this.#lanesMade) return true;
    const known = new Set(this.#lanes.map(({ index }) => index));
    try {
      for (const index of laneIndexes(this.#folder)) {
        const capacityBytes = known.has(index) ? undefined : statedCapacity(this.#folder, index);
        if (capacityBytes === undefined) continue;
        this.#lanes.push(new LaneFile(this.#folder, index, capacityBytes));
        known.add(index);
      }
    } catch {
      return false;
    }
    for (let index = 0; index < LANES_MAX; index++)
      if (this.#control.loads.isRead(index) && !known.has(index)) return false;
    this.#lanesMade = lanesMade;
    return true;
  }
}
