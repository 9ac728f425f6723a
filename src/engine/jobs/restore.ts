/** After a crash or a failed commit, the board is the list of leases. */
import { BY_TICKET, CANCEL_NOTE, isRunning } from '../../ipc/board.js';
import { PARKED_RANK, RecordState } from '../../wal/block.js';
import type { Context } from '../context.js';
import type { Catalog } from '../queues/catalog.js';
import type { QueueState } from '../queues/queue-state.js';
import type { Cells } from './cells.js';
import { ticketOfLease } from './consumer-state.js';
import { findEarlyJob } from './early-start.js';
import type { JobLeases } from './leases.js';
import type { UsedCell } from './recovered-cells.js';
import type { Place } from './suspects.js';

function findByAddress({ backlog }: QueueState, { rank, sequence, index }: UsedCell): Place | undefined {
  let place: Place | undefined;
  backlog.eachIn([rank, sequence, index, index + 1], RecordState.WAITING, (block, at) => {
    place = { block, index: at };
  });
  return place;
}

export class Restorer {
  readonly #context: Context;
  readonly #catalog: Catalog;
  readonly #cells: Cells;
  readonly #leases: JobLeases;
  /** Cells of jobs that started early, and that may still be in their lanes. */
  #early: UsedCell[];

  constructor(context: Context, catalog: Catalog, cells: Cells, leases: JobLeases, used: readonly UsedCell[]) {
    this.#context = context;
    this.#catalog = catalog;
    this.#cells = cells;
    this.#leases = leases;
    const notes = used.filter(({ rank }) => rank === CANCEL_NOTE);
    const gone = used.filter((job) => job.rank !== CANCEL_NOTE && !this.#restore(job));
    this.#early = gone.filter(({ rank }) => rank === BY_TICKET);
    const unclaimed = new Map(gone.filter(({ rank }) => rank !== BY_TICKET).map((job) => [job.cell, job]));
    for (const job of unclaimed.values()) this.#tell(job);
    for (const note of notes) {
      // If its job is still there, the cancel did not commit.
      const job = unclaimed.get(note.index);
      if (job) leases.cancelled.keep(note, job.stamp);
      else cells.spend(note.cell);
      unclaimed.delete(note.index);
    }
    for (const cell of unclaimed.keys()) cells.spend(cell);
  }

  /** An intake `isWhole` if it has left nothing in the lanes. */
  afterIntake(isWhole: boolean): void {
    if (this.#early.length === 0) return;
    this.#early = this.#early.filter((job) => !this.#restore(job));
    for (const job of isWhole ? this.#early.splice(0) : []) {
      this.#tell(job);
      this.#cells.spend(job.cell);
    }
  }

  awaitsIntake(cell: number): boolean {
    return this.#early.some((job) => job.cell === cell);
  }

  /** Its job is gone and may have been cancelled, and its consumer may have looked at the board already. */
  #tell({ cell, stamp }: UsedCell): void {
    if (isRunning(this.#cells.board.state(cell))) this.#context.emit({ event: 'revoked', detail: { cell, stamp } });
  }

  #restore(job: UsedCell): boolean {
    const queue = this.#catalog.touch(this.#catalog.byKey(job.queueKey));
    const place = job.rank === BY_TICKET ? findEarlyJob(queue, job.sequence) : findByAddress(queue, job);
    if (!place) return false;
    const lease = this.#leases.hold(this.#leases.consumer(queue, job), place, job, job.solo, 0);
    const runsParked = job.rank === PARKED_RANK && isRunning(this.#cells.board.state(job.cell));
    // After damage, its group was linked before anything showed that this job has the turn.
    if (runsParked && queue.keys.members.isBlocked(ticketOfLease(lease))) queue.row.isUnlinked = true;
    return true;
  }
}
