/** The jobs that are out with consumers: the engine's side of the board, and what each outcome does to the store. */

import { randomInt } from 'node:crypto';
import {
  type Assignment,
  type Board,
  BY_TICKET,
  CELL_COUNT,
  CellState,
  isRunning,
  STAMP_LIMIT,
} from '../../ipc/board.js';
import type { Run } from '../../ipc/calls.js';
import { attemptsAt, hasKeys } from '../../ring/envelope.js';
import { ticketAt } from '../../ring/record.js';
import { type Block, RecordState } from '../../wal/block.js';
import type { Context } from '../context.js';
import type { Catalog } from '../queues/catalog.js';
import { HISTORY_LENGTH } from '../queues/history.js';
import type { QueueState } from '../queues/queue-state.js';
import type { Completion } from '../results/outcomes.js';
import { type ConsumerState, type Lease, newConsumer } from './consumer-state.js';
import { findEarlyJob } from './early-start.js';
import { Offer } from './offer.js';
import { recoverCells, type UsedCell } from './recovered-cells.js';
import { afterDeath, blameOf, CRASH, isLikelyCause, type Place } from './suspects.js';

function ticketOfLease({ block, index }: Lease): number {
  return ticketAt(block.region, block.offsets[index]);
}

export class JobLeases {
  readonly #context: Context;
  readonly #catalog: Catalog;
  readonly #board: Board;
  readonly #consumers = new Map<QueueState, ConsumerState[]>();
  /** Those that have leases. A turn looks at no other. */
  readonly busy = new Set<ConsumerState>();
  readonly #byCell = new Array<Lease | undefined>(CELL_COUNT).fill(undefined);
  readonly #freeCells: number[];
  #spentCells: number[] = [];
  /** Cells of jobs that started early, and that may still be in their lanes. */
  #early: UsedCell[] = [];
  #nextStamp = randomInt(STAMP_LIMIT);

  /** Reads the leases back from the board. */
  constructor(context: Context, catalog: Catalog, board: Board) {
    this.#context = context;
    this.#catalog = catalog;
    this.#board = board;
    const { free, torn, used } = recoverCells(board);
    this.#freeCells = free;
    for (const cell of torn) this.#spend(cell);
    for (const job of used) {
      if (job.rank !== BY_TICKET) this.#restore(job);
      else if (!this.#restoreByTicket(job)) this.#early.push(job);
    }
  }

  /** After an intake, which `isWhole` if it has left nothing in the lanes. */
  restoreEarly(isWhole: boolean): void {
    if (this.#early.length === 0) return;
    this.#early = this.#early.filter((job) => !this.#restoreByTicket(job));
    if (isWhole) for (const { cell } of this.#early.splice(0)) this.#spend(cell);
  }

  awaitsIntake(cell: number): boolean {
    return this.#early.some((job) => job.cell === cell);
  }

  get freeCount(): number {
    return this.#freeCells.length;
  }

  get isEmpty(): boolean {
    return this.#freeCells.length === CELL_COUNT;
  }

  consumersOf(queue: QueueState): readonly ConsumerState[] {
    return this.#consumers.get(queue) ?? [];
  }

  known(
    queue: QueueState,
    { consumer: id, holder }: Pick<Assignment, 'consumer' | 'holder'>,
  ): ConsumerState | undefined {
    return this.consumersOf(queue).find((consumer) => consumer.id === id && consumer.holder === holder);
  }

  /** A new one counts as having left until it asks for jobs. */
  consumer(queue: QueueState, caller: Pick<Assignment, 'consumer' | 'holder' | 'pid'>): ConsumerState {
    let consumer = this.known(queue, caller);
    if (!consumer) {
      consumer = newConsumer(queue, caller);
      this.#setConsumers(queue, [...this.consumersOf(queue), consumer]);
    }
    return consumer;
  }

  /** Offers the block's next waiting record. */
  offer(consumer: ConsumerState, block: Block, solo: boolean, isEarly: boolean): Lease {
    const { id, holder, pid, queue } = consumer;
    const { rank, next: index } = block;
    const cell = this.#freeCells.pop() as number;
    const stamp = this.#nextStamp;
    this.#nextStamp = (stamp + 1) % STAMP_LIMIT;
    const sequence = isEarly ? ticketAt(block.region, block.offsets[index]) : block.sequenceAt(index);
    const job = {
      holder,
      pid,
      consumer: id,
      queueKey: queue.key,
      rank: isEarly ? BY_TICKET : rank,
      sequence,
      index: block.firstIndexAt(index),
      solo,
    };
    this.#board.offer(cell, stamp, job);
    return this.#hold({ cell, stamp, consumer, block, index, solo, offeredAtMs: this.#context.steadyMs });
  }

  isOffered(lease: Lease): boolean {
    return this.#board.state(lease.cell) === CellState.OFFERED;
  }

  /** A consumer starts its jobs in the order offered. */
  hasOffers({ leases }: ConsumerState): boolean {
    return leases.length > 0 && this.isOffered(leases[leases.length - 1]);
  }

  /** The queue's leases whose job is not running: to users, a prefetched job is still waiting. */
  notRunning(queue: QueueState): Lease[] {
    // From the back, so that a consumer that is racing through its jobs is not seen running each of them.
    const leases = this.consumersOf(queue).flatMap((consumer) => consumer.leases.toReversed());
    return leases.filter(({ cell }) => !isRunning(this.#board.state(cell)));
  }

  /** For the queue's held messages, by ticket: `undefined` if one is only prefetched. */
  runsOf(queue: QueueState): (ticket: number) => Run | undefined {
    const leases = this.consumersOf(queue).flatMap((consumer) => consumer.leases.toReversed());
    const runs = new Map(leases.map((lease) => [ticketOfLease(lease), this.#runOf(lease)]));
    return (ticket) => (runs.has(ticket) ? runs.get(ticket) : {});
  }

  runOf(queue: QueueState, place: Place): Run | undefined {
    const lease = this.#leaseAt(queue, place);
    return lease ? this.#runOf(lease) : {};
  }

  /** Ends a job's lease, if it has one, so that the job can be removed. False if it has just finished. */
  revoke(queue: QueueState, place: Place): boolean {
    const lease = this.#leaseAt(queue, place);
    if (!lease) return true;
    const { cell, stamp } = lease;
    this.#board.move(cell, stamp, CellState.OFFERED, CellState.RETURNED);
    const state = this.#board.state(cell);
    if (state === CellState.DONE) {
      this.collectFrom(lease.consumer);
      return false;
    }
    if (isRunning(state)) this.#context.emit({ event: 'revoked', detail: { cell, stamp } });
    this.#remove(lease);
    return true;
  }

  /** Takes back those of the consumer's jobs that `selects` and that have not started. */
  withdraw(consumer: ConsumerState, selects: (lease: Lease, position: number) => boolean = () => true): void {
    // From the back, so that a consumer that is starting jobs meanwhile keeps a run without holes.
    for (let position = consumer.leases.length - 1; position >= 0; position--) {
      const lease = consumer.leases[position];
      if (selects(lease, position)) this.#board.move(lease.cell, lease.stamp, CellState.OFFERED, CellState.RETURNED);
    }
    this.collectFrom(consumer);
  }

  /** Applies what consumers have written on the board, and takes back the jobs of those that died. */
  collect(checksIdle: boolean): void {
    const dead: ConsumerState[] = [];
    for (const consumer of this.busy) {
      // Death first, then the board: only then is what the board says final.
      if (consumer.hasCrashed || !this.#context.isAlive(consumer.holder)) dead.push(consumer);
      if (dead.at(-1) === consumer) this.withdraw(consumer);
      else this.collectFrom(consumer);
    }
    if (dead.length > 0 && this.#context.mayMove) this.#reclaimFrom(dead);
    for (const consumer of this.busy) {
      if (consumer.leases.length > 0) continue;
      this.busy.delete(consumer);
      this.forgetIfGone(consumer);
    }
    if (!checksIdle) return;
    for (const consumers of this.#consumers.values()) for (const consumer of consumers) this.forgetIfGone(consumer);
  }

  forgetIfGone(consumer: ConsumerState): void {
    const { queue, leases, left, holder } = consumer;
    if (leases.length > 0 || (!left && this.#context.isAlive(holder))) return;
    this.#setConsumers(
      queue,
      this.consumersOf(queue).filter((other) => other !== consumer),
    );
  }

  /** Follows records that a repacking has moved. */
  relocate(queue: QueueState, from: Block, to: Block): void {
    for (const { leases } of this.consumersOf(queue)) {
      for (const lease of leases) {
        if (lease.block !== from) continue;
        lease.index = to.seek(from.sequenceAt(lease.index), from.firstIndexAt(lease.index));
        lease.block = to;
      }
    }
  }

  /** Ends the lease that a consumer's call names, and returns it. A stale call gets none. */
  take({ cell, stamp }: Pick<Lease, 'cell' | 'stamp'>): Lease | undefined {
    const lease = this.#byCell[cell];
    if (lease?.stamp !== stamp) return undefined;
    this.#catalog.touch(lease.consumer.queue);
    this.#remove(lease);
    return lease;
  }

  #remove(lease: Lease): void {
    const { consumer } = lease;
    this.#end(lease);
    // Jobs mostly end in the order offered, and an array gives up its first element without moving the rest.
    if (consumer.leases[0] === lease) consumer.leases.shift();
    else consumer.leases.splice(consumer.leases.indexOf(lease), 1);
    consumer.lostGrantCount = 0;
    consumer.heldBackAtMs = undefined;
  }

  #leaseAt(queue: QueueState, { block, index }: Place): Lease | undefined {
    if (block.states[index] !== RecordState.HELD) return undefined;
    const leases = this.consumersOf(queue).flatMap((consumer) => consumer.leases);
    return leases.find((lease) => lease.block === block && lease.index === index);
  }

  #runOf({ cell, consumer: { pid } }: Lease): Run | undefined {
    return isRunning(this.#board.state(cell))
      ? { startedAt: this.#board.startedAt(cell, this.#context.nowMs), pid }
      : undefined;
  }

  #setConsumers(queue: QueueState, consumers: ConsumerState[]): void {
    if (consumers.length === 0) this.#consumers.delete(queue);
    else this.#consumers.set(queue, consumers);
    this.#catalog.touch(queue).consumerCount = consumers.length;
  }

  #restore(job: UsedCell): void {
    const { cell, stamp, rank, sequence, index: firstIndex, solo } = job;
    const queue = this.#catalog.touch(this.#catalog.byKey(job.queueKey));
    queue.backlog.eachIn([rank, sequence, firstIndex, firstIndex + 1], RecordState.WAITING, (block, index) => {
      this.#hold({ cell, stamp, consumer: this.consumer(queue, job), block, index, solo, offeredAtMs: 0 });
    });
    if (!this.#byCell[cell]) this.#spend(cell);
  }

  #restoreByTicket(job: UsedCell): boolean {
    const queue = this.#catalog.touch(this.#catalog.byKey(job.queueKey));
    const place = findEarlyJob(queue, job.sequence);
    if (!place) return false;
    const { cell, stamp, solo } = job;
    const { block, index } = place;
    this.#hold({ cell, stamp, consumer: this.consumer(queue, job), block, index, solo, offeredAtMs: 0 });
    return true;
  }

  #hold(lease: Lease): Lease {
    const { block, index } = lease;
    const { queue } = lease.consumer;
    queue.backlog.hold(block, index);
    if (queue.row.keys?.dedupe.count && hasKeys(block.region, block.offsets[index])) {
      queue.offers ??= new Map();
      queue.offers.set(ticketOfLease(lease), new Offer(this.#board, lease.cell, lease.stamp));
    }
    if (lease.consumer.leases.push(lease) === 1) this.busy.add(lease.consumer);
    this.#byCell[lease.cell] = lease;
    return lease;
  }

  collectFrom(consumer: ConsumerState): void {
    const { leases, queue } = consumer;
    const done: Lease[] = [];
    let keptCount = 0;
    for (const lease of leases) {
      const state = this.#board.state(lease.cell);
      if (state === CellState.OFFERED || isRunning(state)) {
        leases[keptCount++] = lease;
        continue;
      }
      if (state === CellState.DONE) done.push(lease);
      else queue.release(lease.block, lease.index);
      this.#end(lease);
    }
    if (keptCount === leases.length) return;
    leases.length = keptCount;
    this.#catalog.touch(queue);
    if (done.length > 0) Object.assign(consumer, { lostGrantCount: 0, heldBackAtMs: undefined });
    const completion: Completion = { keepMs: consumer.keepResultsMs, isReported: false, holder: consumer.holder };
    for (const { block, index } of done) queue.deliver(block, index, completion);
    for (const { block, index } of done.slice(-HISTORY_LENGTH)) {
      queue.history.record(block, index, 'completed', attemptsAt(block.region, block.offsets[index]) + 1);
    }
  }

  /** Their running jobs go back in the order they were pushed. */
  #reclaimFrom(dead: readonly ConsumerState[]): void {
    const verdicts = dead.flatMap(({ pid, leases }) => {
      const held = [...this.busy].flatMap((consumer) => (consumer.pid === pid ? consumer.leases : []));
      const running = held.filter((lease) => !this.isOffered(lease));
      return leases.map((lease) => ({ lease, isCause: isLikelyCause(lease, running) }));
    });
    verdicts.sort((left, right) => ticketOfLease(left.lease) - ticketOfLease(right.lease));
    const isOneProcess = dead.every(({ pid }) => pid === dead[0].pid);
    const ended = new Set<Lease>();
    for (const { lease, isCause } of verdicts) {
      // The rest wait for the next turn, unless that would leave one to be taken for having run alone.
      if (!this.#context.mayMove && isOneProcess && verdicts.length - ended.size > 1) break;
      this.#crashed(lease, isCause);
      ended.add(lease);
    }
    for (const consumer of dead) {
      Object.assign(consumer, { leases: consumer.leases.filter((lease) => !ended.has(lease)), left: true });
    }
  }

  #crashed(lease: Lease, isCause: boolean): void {
    const { block, index, cell } = lease;
    const queue = this.#catalog.touch(lease.consumer.queue);
    const blame = blameOf(lease);
    queue.history.record(block, index, 'retried', blame.attempts + 1, CRASH);
    const isExcused = this.#board.state(cell) === CellState.EXCUSED;
    queue.retry(block, index, { ...afterDeath(blame, isCause, isExcused), dueAt: 0 }, CRASH);
    this.#end(lease);
  }

  #end(lease: Lease): void {
    this.#byCell[lease.cell] = undefined;
    lease.consumer.queue.offers?.delete(ticketOfLease(lease));
    this.#spend(lease.cell);
  }

  #spend(cell: number): void {
    if (this.#spentCells.push(cell) > 1) return;
    this.#context.afterCommit(() => {
      for (const spent of this.#spentCells) {
        this.#board.clear(spent);
        this.#freeCells.push(spent);
      }
      this.#spentCells = [];
    });
  }
}
