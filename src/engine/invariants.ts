/**
 * What must hold at the end of every turn, and is cheap to check. A breach is a bug of ours: the turn does not commit, and
 * the next engine reads the store again.
 */
import assert from 'node:assert/strict';
import type { Tally } from '../wal/keys.js';
import type { QueueState } from './queues/queue-state.js';
import type { Service } from './service.js';

export function checkInvariants({ catalog, jobs }: Service): void {
  let usedCellCount = jobs.cancelled.count;
  for (const { leases } of jobs.busy) usedCellCount += leases.length;
  assert.equal(usedCellCount, jobs.cells.usedCount, 'Each cell of the board has one use.');
  for (const queue of catalog.changed) {
    let leaseCount = 0;
    for (const { leases } of jobs.consumersOf(queue)) leaseCount += leases.length;
    checkQueue(queue, leaseCount);
  }
}

function checkQueue({ row, heldCount, inLineCount, isStored, usedBytes }: QueueState, leaseCount: number): void {
  assert.ok(isSound(row.backlog) && isSound(row.delayed) && isSound(row.dead), 'Messages and their bytes go together.');
  assert.ok(heldCount <= inLineCount && inLineCount <= row.backlog.count, 'Only a message in line is handed out.');
  const isHeldRightly = row.batches.length > 0 ? heldCount >= leaseCount : heldCount === leaseCount;
  assert.ok(isHeldRightly, 'A message that is out has a lease or a batch.');
  assert.ok(isStored || usedBytes === 0, 'A queue that holds anything has a row.');
}

function isSound({ count, bytes }: Readonly<Tally>): boolean {
  return count === 0 ? bytes === 0 : count > 0 && bytes > 0;
}
