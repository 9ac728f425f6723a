import type { EngineEvent } from '../ipc/calls.js';
import { keepBytes } from '../recovery/quarantine.js';
import type { Intake } from '../ring/intake.js';
import { Budget } from '../wal/context.js';
import type { DataFile } from '../wal/data-file.js';
import { isWasteHarmless, overheadOf, queuesPerTurnOf, turnBytesOf } from '../wal/disk-bound.js';
import type { Key } from '../wal/keys.js';
import { PAGE_BYTES } from '../wal/row-format.js';
import type { Rows } from '../wal/rows.js';
import { AMPLE_ROOM } from '../wal/space.js';
import type { Clock, Context } from './context.js';
import type { Catalog } from './queues/catalog.js';

/** A turn has several purposes, and the pages that the last two have freed are not yet free. */
const STEPS_IN_FREE_ROOM = 32;
const QUEUE_CHANGE_BYTES = 16_384;

/** The current turn: its clock readings, and the effects that wait for its commit. */
export class Turn implements Context {
  nowMs = 0;
  steadyMs = 0;
  /** Nothing that needs room is done before this steady time. */
  writeAtMs = 0;
  sampleNumber = 0;
  overheadBytes = 0;
  room = AMPLE_ROOM;
  areLanesStuck = false;
  isHurried = false;
  catalog: Catalog | undefined;
  readonly #folder: string;
  readonly #dataFile: DataFile;
  readonly #intake: Intake;
  readonly #emit: (event: EngineEvent) => void;
  /** Asking the kernel costs three system calls, so an answer is kept until the next liveness check. */
  readonly #liveness = new Map<number, boolean>();
  #queuesPerTurn = Infinity;
  #isWasteHarmless = true;
  #movedBytes = 0;
  #events: EngineEvent[] = [];
  #effects: (() => void)[] = [];

  constructor(folder: string, dataFile: DataFile, intake: Intake, emit: (event: EngineEvent) => void) {
    this.#folder = folder;
    this.#dataFile = dataFile;
    this.#intake = intake;
    this.#emit = emit;
  }

  get rows(): Rows {
    return this.#dataFile.rows;
  }

  get turnBytes(): number {
    const stepBytes = Math.max(PAGE_BYTES, this.room.freeBytes / STEPS_IN_FREE_ROOM);
    return Math.min(stepBytes, turnBytesOf(this.catalog?.row.maxBytes ?? Infinity));
  }

  get queuesPerTurn(): number {
    return Math.min(this.#queuesPerTurn, Math.ceil(this.room.freeBytes / STEPS_IN_FREE_ROOM / QUEUE_CHANGE_BYTES) || 1);
  }

  get isWasteHarmless(): boolean {
    return this.#isWasteHarmless && this.room.mayTidy;
  }

  /** It has done, or may have done, more than deliver and delete. */
  get hasMoved(): boolean {
    return this.mayWrite || this.#movedBytes > 0;
  }

  get mayWrite(): boolean {
    return this.steadyMs >= this.writeAtMs;
  }

  get mayMove(): boolean {
    return this.mayWrite && this.#movedBytes < this.turnBytes;
  }

  get laneBytes(): number {
    return this.#intake.capacityBytes;
  }

  noteMove(sizeBytes: number): void {
    this.#movedBytes += sizeBytes;
  }

  hurry(): void {
    this.isHurried = true;
  }

  newBudget(): Budget {
    return new Budget(this.turnBytes);
  }

  /** After a commit. True if the overhead has changed, which threads have yet to be told. */
  measure(): boolean {
    const { maxBytes, sums } = (this.catalog as Catalog).row;
    const liveBytes = this.#dataFile.liveBytes();
    const beforeBytes = this.overheadBytes;
    this.overheadBytes = overheadOf(liveBytes, sums.usedBytes);
    this.#isWasteHarmless = isWasteHarmless(liveBytes, sums.usedBytes, maxBytes);
    this.#queuesPerTurn = queuesPerTurnOf(liveBytes, maxBytes);
    return this.overheadBytes !== beforeBytes;
  }

  begin(clock: Clock): void {
    this.nowMs = clock.wallMs();
    this.steadyMs = clock.steadyMs();
    this.#movedBytes = 0;
    this.isHurried = false;
  }

  /** Events go first, so that whoever gets a reply has heard what led to it. Returns whether there was any effect. */
  commit(): boolean {
    const events = this.#events;
    const effects = this.#effects;
    this.#events = [];
    this.#effects = [];
    for (const event of events) this.#emit(event);
    for (const effect of effects) effect();
    return effects.length > 0;
  }

  abandon(): void {
    this.catalog = undefined;
    this.#events = [];
    this.#effects = [];
  }

  emit(event: EngineEvent): void {
    this.#events.push(event);
  }

  afterCommit(effect: () => void): void {
    this.#effects.push(effect);
  }

  nextSequence(): number {
    return ++(this.catalog as Catalog).row.sequence;
  }

  isAlive(holder: number): boolean {
    const alive = this.#liveness.get(holder) ?? this.#intake.isAlive(holder);
    this.#liveness.set(holder, alive);
    return alive;
  }

  forgetLiveness(): void {
    this.#liveness.clear();
  }

  damaged(key: Key, bytes: Buffer, lostCount: number | undefined): void {
    this.catalog?.families.doubt();
    const name = this.catalog?.loaded.get(key[1])?.name;
    const place = name === undefined ? 'A row' : `A row of the queue ${JSON.stringify(name)}`;
    const counted = lostCount === 1 ? '1 message in it is lost' : `${lostCount} messages in it are lost`;
    const loss = lostCount === undefined ? 'some of its messages may be lost or come again' : counted;
    const kept = keepBytes(this.#folder, `row-${key.join('-')}`, bytes);
    const message = `${place} in ${this.#folder} is damaged: ${loss}, and the rest carry on. ${kept}`;
    this.emit({ event: 'error', detail: { code: 'ERR_DAMAGED', message } });
  }
}
