import { FILLER, type Lane } from './lane.js';
import { intactSize, ticketAt } from './record.js';

/** How far a lane has been read: the position after the last record, and that record's ticket. */
export type Checkpoint = Readonly<{ position: number; ticket: number }>;

/**
 * Walks a lane's records, trusting none of its bytes.
 *
 * After power loss any page may hold an earlier lap, whose records have valid checksums. Tickets only rise within a
 * lane, and every start raises the counter past all that could have been issued, so a stale record gives itself away
 * by its ticket.
 */
export class LaneCursor {
  readonly lane: Lane;
  /** The record in view, valid while `peek` last returned true. */
  offset: number;
  sizeBytes = 0;
  ticket = 0;
  position: number;
  lastTicket: number;
  readonly #end: number;
  readonly #salt: number;

  constructor(lane: Lane, from: Checkpoint, end: number, salt: number) {
    this.lane = lane;
    this.position = from.position;
    this.offset = (from.position % lane.capacityBytes) | 0;
    this.lastTicket = from.ticket;
    this.#end = end;
    this.#salt = salt;
  }

  get checkpoint(): Checkpoint {
    return { position: this.position, ticket: this.lastTicket };
  }

  /** After `peek` returned false: it stopped at bad bytes, not at the end. */
  get isTorn(): boolean {
    return this.position < this.#end;
  }

  /** Brings the next intact record into view. */
  peek(): boolean {
    const { frames, capacityBytes } = this.lane;
    if (this.position >= this.#end) return false;
    if (frames.words[this.offset >> 2] === FILLER) {
      if (this.offset === 0 || frames.words[(this.offset >> 2) + 1] !== this.lane.lapOf(this.position)) return false;
      this.position += capacityBytes - this.offset;
      this.offset = 0;
    }
    const end = Math.min(capacityBytes, this.offset + this.#end - this.position);
    this.sizeBytes = intactSize(frames, this.offset, end, this.#salt);
    if (this.sizeBytes === 0) return false;
    this.ticket = ticketAt(frames, this.offset);
    return this.ticket > this.lastTicket;
  }

  /** Moves past the record in view. */
  advance(): void {
    this.lastTicket = this.ticket;
    this.position += this.sizeBytes;
    this.offset += this.sizeBytes;
    if (this.offset === this.lane.capacityBytes) this.offset = 0;
  }

  skipToEnd(): void {
    this.position = this.#end;
  }
}
