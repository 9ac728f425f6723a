/** After a crash or a failed commit, the board is the list of leases. */
import { BY_TICKET, CellState, isRunning, LEASE_CELL_COUNT } from '../../ipc/board.js';
import { FORWARDER } from '../../ipc/taps.js';
import { attemptsAt, crashesAt, dueAt, failureAt } from '../../ring/envelope.js';
import { PARKED_RANK, RecordState } from '../../wal/block.js';
import type { Context } from '../context.js';
import type { Catalog } from '../queues/catalog.js';
import { findMessage } from '../queues/lookup.js';
import type { QueueState } from '../queues/queue-state.js';
import type { UsedCell } from './cells.js';
import type { JobLeases } from './leases.js';
import type { Place } from './suspects.js';

export function restoreLeases(context: Context, catalog: Catalog, leases: JobLeases): void {
  const { board, cells } = leases;
  const gone = new Map<number, UsedCell>();
  for (const job of cells.takeRecovered()) {
    const isFromTap = job.rank === BY_TICKET && job.cell >= LEASE_CELL_COUNT;
    if (isFromTap && job.consumer === FORWARDER) continue;
    const queue = catalog.byKey(job.queueKey);
    // Format 2 leased jobs where they were parked. Unless it is done, such a job is lined up and runs again.
    const runsAgain = job.rank === PARKED_RANK && board.state(job.cell) !== CellState.DONE;
    const place = job.rank === BY_TICKET ? findByTicket(queue, job) : runsAgain ? undefined : findByAddress(queue, job);
    if (place) leases.hold(leases.consumer(queue, job), place, job, job.solo, 0);
    // One from a tap may still be in its lane, which the intake will show.
    else if (!isFromTap) gone.set(job.cell, job);
  }
  cells.usedCount += gone.size;
  // A job may have been cancelled, and the last engine may have died before it told the consumer.
  for (const { cell, serial } of gone.values())
    if (isRunning(board.state(cell))) context.emit({ event: 'revoked', detail: { cell, serial } });
  for (const queue of catalog.loaded.values()) {
    for (const [cell, serial] of queue.row.keys?.standIns ?? []) {
      const job = gone.get(cell);
      if (job?.serial === serial && gone.delete(cell)) leases.cancelled.add({ ...job, queue });
      else queue.keys.removeStandIn(cell);
    }
  }
  for (const cell of gone.keys()) cells.spend(cell);
}

/** Only a job that is as it was pushed. Any other has had an outcome since. */
function findByTicket(queue: QueueState, { sequence: ticket }: UsedCell): Place | undefined {
  const found = findMessage(queue, ticket);
  if (found?.state !== 'waiting' || found.block.states[found.index] !== RecordState.WAITING) return undefined;
  const { region, offset } = found;
  const hasMoved = attemptsAt(region, offset) + crashesAt(region, offset) + dueAt(region, offset) > 0;
  return hasMoved || failureAt(region, offset) !== '' ? undefined : found;
}

function findByAddress({ backlog }: QueueState, { rank, sequence, index }: UsedCell): Place | undefined {
  let place: Place | undefined;
  backlog.eachIn([rank, sequence, index, index + 1], RecordState.WAITING, (block, at) => {
    place = { block, index: at };
  });
  return place;
}
