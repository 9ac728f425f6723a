/** After a crash or a failed commit, the board is the list of leases. */
import { BY_TICKET, CellState, isRunning } from '../../ipc/board.js';
import { PARKED_RANK, RecordState } from '../../wal/block.js';
import type { Context } from '../context.js';
import type { Catalog } from '../queues/catalog.js';
import type { QueueState } from '../queues/queue-state.js';
import type { UsedCell } from './cells.js';
import { findEagerJob } from './eager-start.js';
import type { JobLeases } from './leases.js';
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
  readonly #leases: JobLeases;
  /** Cells of jobs that started before their commit, and whose records may still be in their lanes. */
  #eager: UsedCell[] = [];

  constructor(context: Context, catalog: Catalog, leases: JobLeases) {
    this.#context = context;
    this.#catalog = catalog;
    this.#leases = leases;
    const gone = new Map<number, UsedCell>();
    for (const job of leases.cells.takeRecovered()) {
      if (this.#restore(job)) continue;
      if (job.rank === BY_TICKET) this.#eager.push(job);
      else gone.set(job.cell, job);
    }
    for (const job of gone.values()) this.#tellGone(job);
    for (const queue of catalog.loaded.values()) {
      for (const [cell, serial] of queue.row.keys?.standIns ?? []) {
        const job = gone.get(cell);
        if (job?.serial === serial && gone.delete(cell)) leases.cancelled.add({ ...job, queue });
        else queue.keys.removeStandIn(cell);
      }
    }
    for (const cell of gone.keys()) leases.cells.spend(cell);
  }

  get awaitedCount(): number {
    return this.#eager.length;
  }

  /** `isWhole`: the intake has emptied the lanes, so a job that is still not found is gone. */
  afterIntake(isWhole: boolean): void {
    if (this.#eager.length === 0) return;
    this.#eager = this.#eager.filter((job) => !this.#restore(job));
    for (const job of isWhole ? this.#eager.splice(0) : []) {
      this.#tellGone(job);
      this.#leases.cells.spend(job.cell);
    }
  }

  awaitsIntake(cell: number): boolean {
    return this.#eager.some((job) => job.cell === cell);
  }

  /** The job may have been cancelled, and the last engine may have died before it told the consumer. */
  #tellGone({ cell, serial }: UsedCell): void {
    if (isRunning(this.#leases.board.state(cell))) this.#context.emit({ event: 'revoked', detail: { cell, serial } });
  }

  #restore(job: UsedCell): boolean {
    // Format 2 leased jobs where they were parked. Unless it is done, such a job is lined up and runs again.
    if (job.rank === PARKED_RANK && this.#leases.board.state(job.cell) !== CellState.DONE) return false;
    const queue = this.#catalog.byKey(job.queueKey);
    const place = job.rank === BY_TICKET ? findEagerJob(queue, job.sequence) : findByAddress(queue, job);
    if (place) this.#leases.hold(this.#leases.consumer(queue, job), place, job, job.solo, 0);
    return place !== undefined;
  }
}
