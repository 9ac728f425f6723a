/** The jobs that are out with consumers: the engine's side of the board, and what each outcome does to the store. */

import { type Assignment, type Board, CELL_COUNT, CellState, isDone, isRunning } from '../../ipc/board.js';
import type { OnCell } from '../../ipc/calls.js';
import { attemptsAt, hasKeys } from '../../ring/envelope.js';
import { type Block, RecordState } from '../../wal/block.js';
import type { Context } from '../context.js';
import { HISTORY_LENGTH } from '../queues/history.js';
import type { QueueState } from '../queues/queue-state.js';
import { CancelledRuns } from './cancelled-runs.js';
import { Cells, type UsedCell } from './cells.js';
import { type ConsumerState, type Lease, newConsumer, ticketOfLease } from './consumer-state.js';
import { Offer } from './offer.js';
import { afterDeath, attemptsMaxOf, blameOf, CRASH, isGuilty, isLikelyCause, type Place } from './suspects.js';

export class JobLeases {
  readonly board: Board;
  readonly cancelled: CancelledRuns;
  readonly cells: Cells;
  readonly #context: Context;
  readonly #consumers = new Map<QueueState, ConsumerState[]>();
  /** The consumers that have leases, so that idle ones cost a turn nothing. */
  readonly busy = new Set<ConsumerState>();
  readonly #byCell = new Array<Lease | undefined>(CELL_COUNT).fill(undefined);

  constructor(context: Context, board: Board) {
    this.#context = context;
    this.board = board;
    this.cells = new Cells(context, board);
    this.cancelled = new CancelledRuns(context, this.cells);
  }

  get isEmpty(): boolean {
    return this.cells.usedCount === 0;
  }

  isLeased(cell: number): boolean {
    return this.#byCell[cell] !== undefined;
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

  /** Finds or creates a consumer. A new one counts as having left until it asks for jobs. */
  consumer(queue: QueueState, caller: Pick<Assignment, 'consumer' | 'holder' | 'pid'>): ConsumerState {
    let consumer = this.known(queue, caller);
    if (!consumer) {
      consumer = newConsumer(queue, caller);
      this.#setConsumers(queue, [...this.consumersOf(queue), consumer]);
    }
    return consumer;
  }

  offer(consumer: ConsumerState, place: Place, solo: boolean): Lease {
    const { id, holder, pid, queue } = consumer;
    const { block, index } = place;
    const job = {
      holder,
      pid,
      consumer: id,
      queueKey: queue.key,
      rank: block.rank,
      sequence: block.sequenceAt(index),
      index: block.firstIndexAt(index),
      solo,
    };
    return this.hold(consumer, place, this.cells.offer(job), solo, this.#context.steadyMs);
  }

  /** Gives a job that its consumer has taken from a tap its lease. Returns whether there was such a job. */
  adopt(queue: QueueState, place: Place, job: UsedCell | undefined): boolean {
    if (job) this.hold(this.consumer(queue, job), place, job, false, this.#context.steadyMs);
    return job !== undefined;
  }

  hold(consumer: ConsumerState, { block, index }: Place, { cell, serial }: OnCell, solo: boolean, atMs: number): Lease {
    const lease = { cell, serial, consumer, block, index, solo, offeredAtMs: atMs };
    const { queue } = consumer;
    queue.backlog.hold(block, index);
    if (queue.row.keys?.dedupe.count && hasKeys(block.region, block.offsets[index])) {
      queue.offers ??= new Map();
      queue.offers.set(ticketOfLease(lease), new Offer(this.board, lease, consumer));
    }
    if (consumer.leases.push(lease) === 1) this.busy.add(consumer);
    this.#byCell[cell] = lease;
    this.cells.usedCount++;
    return lease;
  }

  isOffered(lease: Lease): boolean {
    return this.board.state(lease.cell) === CellState.OFFERED;
  }

  /** Only the last lease is checked, since a consumer starts its jobs in the order offered. */
  hasOffers({ leases }: ConsumerState): boolean {
    return leases.length > 0 && this.isOffered(leases[leases.length - 1]);
  }

  /** Ends a lease so that its job can be removed. False if the job has just ended, or runs and is to be left. */
  revoke(lease: Lease, evenIfRunning: boolean): boolean {
    const { cell, serial, consumer } = lease;
    if (!isRunning(this.board.state(cell))) {
      new Offer(this.board, lease, consumer).withdraw();
      this.#collectFrom(consumer);
    }
    if (!this.isLeased(cell)) return lease.block.states[lease.index] === RecordState.WAITING;
    if (!evenIfRunning) return false;
    this.#context.emit({ event: 'revoked', detail: { cell, serial } });
    const { queue, holder, id, hasCrashed } = consumer;
    const holdsUp = !hasCrashed && !!queue.row.keys && queue.keys.addStandIn(ticketOfLease(lease), cell, serial);
    this.#remove(lease, holdsUp);
    if (holdsUp) this.cancelled.add({ cell, serial, holder, consumer: id, queue });
    return true;
  }

  /** Takes back those of the consumer's jobs that `selects` and that have not started. */
  withdraw(consumer: ConsumerState, selects: (lease: Lease, position: number) => boolean = () => true): void {
    // From the back, so that a consumer that is starting jobs meanwhile keeps a run without holes.
    for (let position = consumer.leases.length - 1; position >= 0; position--) {
      const lease = consumer.leases[position];
      if (selects(lease, position)) this.board.withdraw(lease.cell, lease.serial);
    }
    this.#collectFrom(consumer);
  }

  /** Applies what consumers have written on the board, and takes back the jobs of those that died, if `knowsAllRuns`. */
  collect(checksIdle: boolean, knowsAllRuns: boolean): void {
    this.cancelled.collect();
    const dead: ConsumerState[] = [];
    for (const consumer of this.busy) {
      // Check for death before reading the board, since only a dead consumer can no longer change its cells.
      if (consumer.hasCrashed || !this.#context.isAlive(consumer.holder)) dead.push(consumer);
      if (dead.at(-1) === consumer) this.withdraw(consumer);
      else this.#collectFrom(consumer);
    }
    if (dead.length > 0 && knowsAllRuns && this.#context.mayMove) this.#reclaimFrom(dead);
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
    this.busy.delete(consumer); // Or the next turn would come back to a queue that may be unloaded by then.
    const others = this.consumersOf(queue).filter((other) => other !== consumer);
    this.#setConsumers(queue, others);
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

  /** The lease that a consumer's call names. A stale call gets none. */
  find({ cell, serial }: OnCell): Lease | undefined {
    const lease = this.#byCell[cell];
    return lease?.serial === serial ? lease : undefined;
  }

  /** The same, and ends it. */
  take(report: OnCell): Lease | undefined {
    const lease = this.find(report);
    if (!lease) {
      this.cancelled.endOn(report);
      return undefined;
    }
    this.#remove(lease);
    return lease;
  }

  #remove(lease: Lease, keepsCell = false): void {
    const { consumer } = lease;
    this.#end(lease, keepsCell);
    // Jobs mostly end in the order offered, and an array gives up its first element without moving the rest.
    if (consumer.leases[0] === lease) consumer.leases.shift();
    else consumer.leases.splice(consumer.leases.indexOf(lease), 1);
    consumer.lostGrantCount = 0;
    consumer.heldBackAtMs = undefined;
  }

  #setConsumers(queue: QueueState, consumers: ConsumerState[]): void {
    if (consumers.length === 0) this.#consumers.delete(queue);
    else this.#consumers.set(queue, consumers);
    queue.edit(); // Whether it has a reader matters to its limits and to the calls that wait on it.
    queue.consumerCount = consumers.length;
  }

  #collectFrom(consumer: ConsumerState): void {
    const { leases, queue } = consumer;
    const done: Lease[] = [];
    let keptCount = 0;
    for (const lease of leases) {
      const state = this.board.state(lease.cell);
      if (state === CellState.OFFERED || isRunning(state)) {
        leases[keptCount++] = lease;
        continue;
      }
      this.#end(lease);
      if (isDone(state)) {
        queue.deliver(lease.block, lease.index, state === CellState.DONE ? null : { keepMs: consumer.keepResultsMs });
        done.push(lease);
      } else queue.release(lease.block, lease.index);
    }
    if (keptCount === leases.length) return;
    leases.length = keptCount;
    if (done.length > 0) Object.assign(consumer, { lostGrantCount: 0, heldBackAtMs: undefined });
    for (const { block, index } of done.slice(-HISTORY_LENGTH)) {
      queue.history.record(block, index, 'completed', attemptsAt(block.region, block.offsets[index]) + 1);
    }
  }

  /** Puts the running jobs of dead consumers back in line, in the order pushed. */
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
      // Out of room, leave the rest to the next turn. Never leave just one, which would be blamed for running alone.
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
    const queue = lease.consumer.queue;
    const blame = blameOf(lease);
    const isExcused = this.board.state(cell) === CellState.EXCUSED;
    const after = afterDeath(blame, isCause, isExcused);
    // The next consumer may find that it has no attempt left, and a push that it had absorbed would then never run.
    if (hasKeys(block.region, block.offsets[index]) && isGuilty(after, attemptsMaxOf(lease, 1)))
      queue.keys.members.stopAbsorbing(ticketOfLease(lease));
    const isRetried = queue.retry(block, index, { ...after, dueAt: 0 }, CRASH);
    queue.history.record(block, index, isRetried ? 'retried' : 'failed', blame.attempts + 1, CRASH);
    this.#end(lease);
  }

  #end(lease: Lease, keepsCell = false): void {
    this.#byCell[lease.cell] = undefined;
    lease.consumer.queue.offers?.delete(ticketOfLease(lease));
    if (!keepsCell) this.cells.spend(lease.cell);
  }
}
