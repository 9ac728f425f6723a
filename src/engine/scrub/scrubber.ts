/**
 * Leaves in the folder no byte of a message that has left the store. A scrub goes through these stages, a step each turn:
 *
 *   journals  Store all that was pushed, which also wipes the lanes (L5), and delete the journals (J4).
 *   rows      Take what has left out of the rows that stay.
 *   files     Wipe the lanes that nobody holds, delete spent side files, and sync all that.
 *   copy      Replace the data file by a copy of its rows, as a compaction does.
 *
 * Nothing says on the disk that one is under way. Each step leaves a sound store, and callers ask the next engine again.
 */
import { existsSync, readdirSync } from 'node:fs';
import type { PlainError } from '../../base/errors.js';
import type { Call } from '../../ipc/calls.js';
import { tryHold } from '../../platform/lock.js';
import { syncFile, syncFolder } from '../../platform/sync.js';
import { damagedPath } from '../../recovery/quarantine.js';
import type { Control } from '../../ring/control.js';
import type { Intake } from '../../ring/intake.js';
import { deleteJournals } from '../../ring/journal.js';
import { type LaneFile, lanesPath } from '../../ring/lane-file.js';
import { sidePath } from '../../ring/side-file.js';
import type { DataFile } from '../../wal/data-file.js';
import { describeFault, diskFull, isStorageFault } from '../../wal/faults.js';
import type { Floods } from '../queues/floods.js';
import type { Service } from '../service.js';
import type { Turn } from '../turn.js';
import { FIRST_PLACE, type Place, passRows } from './row-pass.js';

type Stage =
  | Readonly<{ name: 'journals'; ticket: number; isStored?: true }>
  | Readonly<{ name: 'rows'; from: Place; startedAt: number }>
  | Readonly<{ name: 'files'; lanes: LaneFile[] }>
  | Readonly<{ name: 'copy' }>;

export class Scrubber {
  readonly #folder: string;
  readonly #dataFile: DataFile;
  readonly #control: Control;
  readonly #intake: Intake;
  readonly #turn: Turn;
  /** The calls that this scrub will answer, and those that came too late for it, which share the next. */
  #served = new Set<Call>();
  #waiting = new Set<Call>();
  #stage: Stage | undefined;
  #isStopping = false;

  constructor(folder: string, dataFile: DataFile, control: Control, intake: Intake, turn: Turn) {
    this.#folder = folder;
    this.#dataFile = dataFile;
    this.#control = control;
    this.#intake = intake;
    this.#turn = turn;
  }

  get awaitsLanes(): boolean {
    return this.#stage?.name === 'journals';
  }

  add(call: Call): void {
    this.#waiting.add(call);
    if (!this.#stage) this.#begin();
  }

  /** A scrub that has begun goes on without its callers. */
  delete(call: Call): void {
    this.#served.delete(call);
    this.#waiting.delete(call);
  }

  /** Inside a turn, after its intake if it has one, and before its calls. */
  work(service: Service, floods: Floods, belowTicket: number | undefined, trouble: PlainError | undefined): void {
    const stage = this.#stage;
    const turn = this.#turn;
    if (stage?.name !== 'journals' && stage?.name !== 'rows') return;
    if (!turn.mayWrite || (stage.name === 'journals' && turn.areLanesStuck)) {
      this.fail(trouble ?? diskFull(this.#folder));
    } else if (stage.name === 'rows') {
      const from = passRows(turn, service, stage.from, stage.startedAt);
      this.#goOn(from ? { ...stage, from } : { name: 'files', lanes: this.#intake.files() });
    } else if (Math.min(belowTicket ?? -1, floods.firstTicket()) >= stage.ticket && !service.taps.isAccounting) {
      this.#goOn({ ...stage, isStored: true });
    }
  }

  /** After a turn has committed. True while there is more to do at once. */
  step(): boolean {
    try {
      this.#step();
    } catch (error) {
      // The data file is in no known state if its replacing has failed halfway.
      if (this.#stage?.name === 'copy' || !isStorageFault(error)) throw error;
      this.fail(describeFault(this.#folder, error));
    }
    return this.#stage !== undefined;
  }

  fail(error: PlainError): void {
    for (const call of [...this.#served, ...this.#waiting]) call.fail(error);
    this.abandon();
  }

  /** Forgets its calls too. */
  abandon(): void {
    if (this.#stage?.name === 'copy') this.#dataFile.copier.abandon();
    this.#stage = undefined;
    this.#control.journalGate.setOpen(true);
    this.#served.clear();
    this.#waiting.clear();
  }

  /** At a stop in good order, once the lanes are stored. It gives up if another thread's push is stored meanwhile. */
  scrubIfEmpty(runTurn: () => void): void {
    const isEmpty = (): boolean => this.#turn.catalog?.messageCount === 0 && this.#turn.catalog.flooded.size === 0;
    if (!isEmpty() || !this.#dataFile.copier.isSmall) return;
    this.#isStopping = true;
    this.#begin();
    while (this.#stage && isEmpty()) {
      if (this.#stage.name === 'journals' || this.#stage.name === 'rows') runTurn();
      else this.step();
    }
    this.abandon();
  }

  #begin(): void {
    [this.#served, this.#waiting] = [this.#waiting, new Set()];
    this.#control.journalGate.setOpen(false);
    this.#stage = { name: 'journals', ticket: this.#control.nextTicket() };
  }

  #goOn(stage: Stage): void {
    this.#turn.afterCommit(() => {
      this.#stage = stage;
    });
  }

  #step(): void {
    const stage = this.#stage;
    if (stage?.name === 'journals' && stage.isStored) {
      deleteJournals(this.#folder);
      this.#control.journalGate.setOpen(true);
      this.#stage = { name: 'rows', from: FIRST_PLACE, startedAt: this.#turn.nowMs };
    } else if (stage?.name === 'files') {
      const lane = stage.lanes.pop();
      if (lane) this.#clearLane(lane);
      else this.#endFiles();
    } else if (stage?.name === 'copy') {
      const hasMore = this.#dataFile.copier.rewrite();
      if (hasMore === false) this.#end();
      else if (hasMore !== true) this.fail(hasMore);
    }
  }

  /** A holder has wiped the free room when it took the lane. A stop does not wait for megabytes of zeros to be written. */
  #clearLane({ path, lane }: LaneFile): void {
    if (!existsSync(path)) return;
    const lock = tryHold(path, 'update');
    try {
      if (lock) lane.wipeFreeRoom();
    } finally {
      lock?.close();
    }
    if (!this.#isStopping) syncFile(path);
  }

  #endFiles(): void {
    this.#intake.removeSideFiles();
    if (!this.#isStopping) for (const path of [lanesPath(this.#folder), sidePath(this.#folder)]) syncFolder(path);
    this.#stage = this.#isStopping && this.#dataFile.isScrubbed ? undefined : { name: 'copy' };
  }

  #end(): void {
    this.#stage = undefined;
    // At any other time, messages may have left while it ran.
    if (this.#isStopping) this.#dataFile.noteScrubbed();
    const refusal = this.#served.size > 0 ? describeQuarantine(this.#folder) : undefined;
    for (const call of this.#served) {
      if (refusal) call.fail(refusal);
      else call.reply(null);
    }
    this.#served.clear();
    if (this.#waiting.size > 0) this.#begin();
  }
}

/** What is in there may be the only copy of a lost message, so only a person deletes it. */
function describeQuarantine(folder: string): PlainError | undefined {
  const path = damagedPath(folder);
  if (!existsSync(path) || readdirSync(path).length === 0) return undefined;
  const message = `${path} holds damaged files, which may have old messages in them. All else is scrubbed.`;
  return { code: 'ERR_DAMAGED', message: `${message} Delete that folder once you no longer need it.` };
}
