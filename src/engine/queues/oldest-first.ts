import { Heap } from '../../base/heap.js';
import { attemptsAt, crashesAt, EXTRAS_HEADER_BYTES, failureAt, PLAIN_HEADER_BYTES } from '../../ring/envelope.js';
import { sizeAt, ticketAt } from '../../ring/record.js';
import { type Block, RecordState } from '../../wal/block.js';
import type { QueueState } from './queue-state.js';

/** The first waiting record of one rank. */
type Head = { ticket: number; block: Block; index: number };

/** Drops one queue's waiting messages, the oldest of any priority first. Good for one turn. */
export class OldestFirst {
  readonly #queue: QueueState;
  readonly #heads = new Heap<Head>((left, right) => left.ticket < right.ticket);

  constructor(queue: QueueState) {
    this.#queue = queue;
    for (const [block, index] of queue.backlog.heads((state) => state === RecordState.WAITING)) {
      this.#heads.push({ ticket: ticketAt(block.region, block.offsets[index]), block, index });
    }
  }

  /** Drops at least `sizeBytes` if so much is waiting, and returns how much. */
  drop(sizeBytes: number): number {
    const queue = this.#queue;
    const beforeBytes = queue.usedBytes;
    while (beforeBytes - queue.usedBytes < sizeBytes) {
      const head = this.#heads.pop();
      if (!head) break;
      const { region, offsets } = head.block;
      const offset = offsets[head.index];
      // What its retry added leaves with it.
      const hasGrown = attemptsAt(region, offset) + crashesAt(region, offset) > 0;
      const grownBytes = hasGrown ? EXTRAS_HEADER_BYTES - PLAIN_HEADER_BYTES + failureAt(region, offset).length : 0;
      queue.usage.overflowedBytes += sizeAt(region, offset) - grownBytes;
      queue.drop(head.block, head.index, 'overflow');
      if (this.#advance(head)) this.#heads.push(head);
    }
    return beforeBytes - queue.usedBytes;
  }

  /** Moves to the next waiting record of the same rank. False if there is none. */
  #advance(head: Head): boolean {
    const { rank } = head.block;
    let block: Block | undefined = head.block;
    for (let start = head.index; block?.rank === rank; start = 0) {
      const index = block.states.indexOf(RecordState.WAITING, start);
      if (index >= 0) {
        head.block = block;
        head.index = index;
        head.ticket = ticketAt(block.region, block.offsets[index]);
        return true;
      }
      block = this.#queue.backlog.blockFrom(rank, block.sequence + 1);
    }
    return false;
  }
}
