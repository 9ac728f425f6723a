/**
 * Decides when the lanes are stored. It only reads, so a look that finds everything delivered costs no commit.
 *
 * A message is stored at once if a reader could have it and has no tap to take it from. Any other is stored if it is still
 * undelivered shortly before `syncIntervalMs` is over. Lanes that hold only delivered messages are freed every few seconds,
 * or sooner if those are many.
 */
import type { Region } from '../../base/region.js';
import { LOOK_EVERY_MAX_MS } from '../../ring/bell.js';
import type { Control } from '../../ring/control.js';
import { dueAt, enqueuedAt, priorityAt, queueKeyAt } from '../../ring/envelope.js';
import type { Intake } from '../../ring/intake.js';
import { LaneScan, lingeringMaxBytes, type Route } from '../../ring/lane-scan.js';
import { Awaited, type LimitTable } from '../../ring/limit-table.js';
import { ticketAt } from '../../ring/record.js';
import type { Clock } from '../context.js';
import type { Service } from '../service.js';
import type { TapState } from './tap-keeper.js';

const DEFAULT_SYNC_INTERVAL_MS = 100;
/** The rest of the interval is for a late timer, and for the commit. */
const WAIT_SHARE = 0.9;
const FREE_LANES_MS = 5000;
/** After this long without a push the engine stops looking, and the next push wakes it. */
const LOOK_FOR_MS = 2000;
/** So many new records are stored without reading them twice. */
const SCANNED_MAX = 2048;

export class Lookout {
  /** The lanes hold a record that no tap will take. */
  hasUntapped = false;
  readonly #intake: Intake;
  readonly #limits: LimitTable;
  readonly #clock: Clock;
  /** How far it has seen the lanes, and how far they are delivered. */
  readonly #seen: LaneScan;
  readonly #delivered: LaneScan;
  readonly #toWake = new Set<TapState>();
  #service!: Service;
  #scannedCount = 0;
  /** A record is left for a reader that may be slow to come for it, or that others could stand in for. */
  #isHurried = false;
  /** Steady times. */
  #storeAtMs = Infinity;
  #checkAtMs = 0;
  #pushedAtMs = -Infinity;
  #nowMs = 0;

  constructor(intake: Intake, { salt, limits }: Control, clock: Clock) {
    this.#intake = intake;
    this.#limits = limits;
    this.#clock = clock;
    this.#seen = new LaneScan(salt);
    this.#delivered = new LaneScan(salt);
  }

  /** False once pushes have stopped coming. */
  get isLooking(): boolean {
    return this.#storeAtMs < Infinity || this.#nowMs - this.#pushedAtMs < LOOK_FOR_MS;
  }

  get nextLookAtMs(): number {
    return this.isLooking ? Math.min(this.#storeAtMs, this.#checkAtMs) : Infinity;
  }

  /** The longest that the engine leaves anything for later, such as a finished job on the board. */
  get periodMs(): number {
    return Math.min(this.#waitMs, LOOK_EVERY_MAX_MS);
  }

  get hasUnseen(): boolean {
    return this.#intake.lanes().some((lane) => !this.#seen.isAtEnd(lane));
  }

  /** The engine has stored the lanes, as they were at `startMs`. */
  restart(startMs: number, hadRecords: boolean): void {
    this.#seen.rewind();
    this.#delivered.rewind();
    this.hasUntapped = false;
    this.#isHurried = false;
    this.#storeAtMs = Infinity;
    this.#checkAtMs = startMs + this.periodMs;
    this.#nowMs = startMs;
    if (hadRecords) this.#pushedAtMs = startMs;
  }

  /** Wakes the readers that have something to take. Returns whether the lanes are to be stored now. */
  look(service: Service, nowMs: number): boolean {
    this.#service = service;
    this.#nowMs = nowMs;
    this.#scannedCount = 0;
    this.#toWake.clear();
    const lanes = this.#intake.lanes();
    if (!lanes.every((lane) => this.#seen.advance(lane, Infinity, this.#see))) this.#storeAtMs = nowMs;
    if (this.#scannedCount > 0) {
      this.#pushedAtMs = nowMs;
      this.#storeAtMs = Math.min(this.#storeAtMs, nowMs + Math.max(FREE_LANES_MS, this.#waitMs));
    }
    // A timer may fire up to a millisecond early.
    if (nowMs + 1 >= this.#checkAtMs) {
      this.#checkAtMs = nowMs + this.periodMs;
      for (const lane of lanes) {
        this.#delivered.advance(lane, Infinity, this.#passDelivered);
        if (this.#delivered.passedBytes(lane) > lingeringMaxBytes(lane)) this.#storeAtMs = nowMs;
      }
    }
    if (nowMs + 1 >= this.#storeAtMs) return true;
    for (const { call, slot } of this.#toWake) call?.tell?.(slot.index);
    return false;
  }

  get #waitMs(): number {
    return (this.#service?.catalog.row.syncIntervalMs ?? DEFAULT_SYNC_INTERVAL_MS) * WAIT_SHARE;
  }

  /** False if the record is to be stored now. */
  readonly #see = (frames: Region, offset: number, route: Route): boolean => {
    if (++this.#scannedCount > SCANNED_MAX || route === 'pointer' || route === 'declaration') return false;
    const { taps } = this.#service;
    const key = queueKeyAt(frames, offset);
    const tap = route === 'direct' ? taps.takerOf(key) : undefined;
    // Only the store can put an urgent message ahead of the prefetched ones.
    if (tap && (tap.call || priorityAt(frames, offset) >= 0)) {
      if (ticketAt(frames, offset) > tap.slot.doneThrough) this.#toWake.add(tap);
      this.#isHurried ||= tap.slot.isShared || !tap.call;
      return true;
    }
    this.hasUntapped = true;
    const awaited = this.#limits.awaitedOf(key);
    if (awaited === Awaited.NONE) return true;
    const dueInMs = awaited === Awaited.ALL ? 0 : dueAt(frames, offset) - this.#clock.wallMs();
    this.#storeAtMs = Math.min(this.#storeAtMs, this.#nowMs + dueInMs);
    return dueInMs > 0;
  };

  /** Stops at a lane's first undelivered record, and notes when that has waited long enough. */
  readonly #passDelivered = (frames: Region, offset: number, route: Route): boolean => {
    const tap = route === 'direct' ? this.#service.taps.takerOf(queueKeyAt(frames, offset)) : undefined;
    if (tap && ticketAt(frames, offset) <= tap.slot.doneThrough) return true;
    const ageMs = this.#clock.wallMs() - enqueuedAt(frames, offset);
    const waitMs = this.#isHurried ? this.periodMs : this.#waitMs;
    // A clock that was set back must delay nothing.
    const dueAtMs = this.#nowMs + (ageMs < 0 ? 0 : waitMs - ageMs);
    if (dueAtMs <= this.#nowMs + 1) this.#storeAtMs = this.#nowMs;
    else this.#checkAtMs = Math.min(this.#checkAtMs, dueAtMs);
    return false;
  };
}
