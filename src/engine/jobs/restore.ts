/** After a crash or a failed commit, the board is the list of leases. */
import { BY_TICKET, isRunning } from '../../ipc/board.js';
import { RecordState } from '../../wal/block.js';
import type { Context } from '../context.js';
import type { Catalog } from '../queues/catalog.js';
import type { QueueState } from '../queues/queue-state.js';
import type { Cells } from './cells.js';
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
  #early: UsedCell[] = [];

  constructor(context: Context, catalog: Catalog, cells: Cells, leases: JobLeases, used: readonly UsedCell[]) {
    this.#context = context;
    this.#catalog = catalog;
    this.#cells = cells;
    this.#leases = leases;
    for (const job of used) {
      if (this.#restore(job)) continue;
      if (job.rank === BY_TICKET) this.#early.push(job);
      else this.#giveUp(job);
    }
  }

  /** An intake `isWhole` if it has left nothing in the lanes. */
  afterIntake(isWhole: boolean): void {
    if (this.#early.length === 0) return;
    this.#early = this.#early.filter((job) => !this.#restore(job));
    if (isWhole) for (const job of this.#early.splice(0)) this.#giveUp(job);
  }

  awaitsIntake(cell: number): boolean {
    return this.#early.some((job) => job.cell === cell);
  }

  /** Its job may have been cancelled, and its consumer may have looked at the board already. */
  #giveUp({ cell, stamp }: UsedCell): void {
    if (isRunning(this.#cells.board.state(cell))) this.#context.emit({ event: 'revoked', detail: { cell, stamp } });
    this.#cells.spend(cell);
  }

  #restore(job: UsedCell): boolean {
    const queue = this.#catalog.touch(this.#catalog.byKey(job.queueKey));
    const place = job.rank === BY_TICKET ? findEarlyJob(queue, job.sequence) : findByAddress(queue, job);
    if (place) this.#leases.hold(this.#leases.consumer(queue, job), place, job, job.solo, 0);
    return !!place;
  }
}
