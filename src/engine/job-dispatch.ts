/** Which consumer gets which jobs: fair shares, rate limits, urgent work first, and suspects alone. */
import { TokenBucket } from '../base/token-bucket.js';
import type { Reply, Request } from '../protocol/calls.js';
import { crashesAt, extrasAt } from '../protocol/envelope.js';
import { sizeAt } from '../ring/record.js';
import type { Block } from '../wal/block.js';
import { RecordBuffer } from '../wal/record-buffer.js';
import { type Context, NOT_YET, type NotYet } from './context.js';
import { type ConsumerState, CRASH, type JobLeases } from './job-leases.js';
import type { Ledger } from './ledger.js';
import { priorityOfRank, type QueueState } from './queue-state.js';

const GRANT_BYTES = 2 ** 20;
/** An offer that a consumer with a free slot has not started by now is sitting on a blocked thread. */
const STALE_OFFER_MS = 20;
/** After this many crashes a job runs alone, however many attempts it has left. */
const CRASHES_BEFORE_SOLO = 2;

export class JobDispatch {
  readonly #context: Context;
  readonly #ledger: Ledger;
  readonly #leases: JobLeases;
  readonly #buckets = new Map<QueueState, TokenBucket>();

  constructor(context: Context, ledger: Ledger, leases: JobLeases) {
    this.#context = context;
    this.#ledger = ledger;
    this.#leases = leases;
  }

  /** Takes back prefetched jobs that would keep a more urgent one waiting, or that a pause has overtaken. */
  preempt(): void {
    for (const consumer of this.#leases.allConsumers()) {
      const { queue, leases } = consumer;
      if (leases.length === 0 || !this.#leases.isOffered(leases[leases.length - 1])) continue;
      const front = this.#ledger.touch(queue).backlog.front();
      const urgency = queue.row.paused ? -Infinity : front ? priorityOfRank(front.rank) : Infinity;
      this.#leases.withdraw(consumer, ({ block }) => priorityOfRank(block.rank) > urgency);
    }
  }

  take(queue: QueueState, request: Request<'takeJobs'>): Reply<'takeJobs'> | NotYet {
    const consumer = this.#leases.consumer(queue, request);
    consumer.concurrency = request.concurrency;
    consumer.maxPerSecond = request.maxPerSecond;
    consumer.left = false;
    if (queue.row.paused || consumer.leases[0]?.solo) return NOT_YET;
    if (queue.backlog.waitingCount === 0 && consumer.leases.length < consumer.concurrency) this.#stealFor(consumer);
    if (queue.backlog.waitingCount === 0) return NOT_YET;

    this.#ledger.touch(queue);
    const bucket = this.#bucket(queue);
    const count = Math.min(this.#share(consumer, request.count), Math.floor(bucket.available(this.#context.steadyMs)));
    const records = new RecordBuffer();
    const cells: number[] = [];
    let stamp = 0;
    while (cells.length < count && records.sizeBytes < GRANT_BYTES) {
      const block = queue.nextReady(false);
      if (!block) break;
      const offset = block.offsets[block.next];
      const verdict = crashesAt(block.region, offset) > 0 ? this.#judge(queue, block, request.attempts) : 'ordinary';
      if (verdict === 'buried') continue;
      if (verdict === 'solo' && !this.#mayRunAlone(consumer)) break;
      const lease = this.#leases.offer(consumer, block, verdict === 'solo');
      records.append(block.region, offset, sizeAt(block.region, offset));
      if (cells.push(lease.cell) === 1) stamp = lease.stamp;
      if (lease.solo) break;
    }
    bucket.spend(cells.length, this.#context.steadyMs);
    return cells.length === 0 ? NOT_YET : { records: records.bytes, cells, stamp };
  }

  leave(queue: QueueState, request: Request<'leave'>): void {
    const consumer = this.#leases.consumer(queue, { ...request, pid: 0 });
    this.#leases.withdraw(consumer, () => true);
    consumer.left = true;
  }

  /** No more than an even share of what waits, and prefetch never takes the board's last cells. */
  #share(consumer: ConsumerState, wanted: number): number {
    const { freeCount } = this.#leases;
    const evenShare = Math.ceil(consumer.queue.backlog.waitingCount / this.#leases.consumersOf(consumer.queue).length);
    const freeSlots = consumer.concurrency - consumer.leases.length;
    return Math.min(wanted, freeCount, Math.max(freeSlots, Math.min(evenShare, Math.floor(freeCount / 4))));
  }

  /** One limit for the queue: the lowest that any of its consumers asks for. */
  #bucket(queue: QueueState): TokenBucket {
    const perSecond = Math.min(...this.#leases.consumersOf(queue).map(({ maxPerSecond }) => maxPerSecond));
    let bucket = this.#buckets.get(queue);
    if (bucket?.perSecond !== perSecond) {
      bucket = new TokenBucket(perSecond, this.#context.steadyMs);
      this.#buckets.set(queue, bucket);
    }
    return bucket;
  }

  /** Takes back the later half of what each other consumer holds and cannot start. */
  #stealFor(idle: ConsumerState): void {
    const staleBeforeMs = this.#context.steadyMs - STALE_OFFER_MS;
    for (const other of this.#leases.consumersOf(idle.queue)) {
      if (other === idle || other.leases.length === 0) continue;
      const keptCount = other.concurrency + Math.floor(Math.max(0, other.leases.length - other.concurrency) / 2);
      this.#leases.withdraw(other, (lease, position) => position >= keptCount || lease.offeredAtMs < staleBeforeMs);
    }
  }

  /** For a job that was running when its consumer died. Its last run is always alone, so that the blame is certain. */
  #judge(queue: QueueState, block: Block, attemptsMax: number): 'ordinary' | 'solo' | 'buried' {
    const { attempts, crashes, uncounted } = extrasAt(block.region, block.offsets[block.next]);
    if (attempts >= attemptsMax && uncounted === 0) {
      this.#leases.record(queue, block, block.next, 'failed', attempts, CRASH);
      queue.bury(block, block.next, CRASH, attempts);
      return 'buried';
    }
    return crashes >= CRASHES_BEFORE_SOLO || attempts + uncounted + 1 >= attemptsMax ? 'solo' : 'ordinary';
  }

  #mayRunAlone(consumer: ConsumerState): boolean {
    if (consumer.leases.length > 0) return false;
    for (const other of this.#leases.allConsumers())
      if (other.pid === consumer.pid && other.leases[0]?.solo) return false;
    return true;
  }
}
