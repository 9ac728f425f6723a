/** Which consumer gets which jobs: fair shares, rate limits, urgent work first, and suspects apart. */

import { TokenBucket } from '../../base/token-bucket.js';
import { CELL_COUNT } from '../../ipc/board.js';
import type { Answer, Request } from '../../ipc/calls.js';
import { crashesAt, expiresAt, priorityAt } from '../../ring/envelope.js';
import { sizeAt } from '../../ring/record.js';
import type { Block } from '../../wal/block.js';
import { AtOnce, type Context, NOT_YET, type NotYet, UntilChange } from '../context.js';
import { takeHeads } from '../keys/heads.js';
import { lineUp } from '../keys/moves.js';
import type { Catalog } from '../queues/catalog.js';
import type { InBacklog } from '../queues/lookup.js';
import { priorityOfRank, type QueueState } from '../queues/queue-state.js';
import { RecordRuns } from '../record-runs.js';
import { groupAt } from './cancelled-runs.js';
import type { ConsumerState, Lease } from './consumer-state.js';
import { EARLY_JOBS_MAX, mayStartEarly } from './early-start.js';
import type { JobLeases } from './leases.js';
import { countAfterLinger } from './linger.js';
import { mustRunElsewhere, type Placement, Screening } from './screening.js';
import { attemptsMaxOf, blameOf, CRASH, isGuilty, type Place } from './suspects.js';

type Grant = Answer<'takeJobs'>;
type Order = Readonly<{
  count: number;
  screening: Screening;
  heads: InBacklog[];
  waitingGroups: ReadonlySet<number | undefined> | undefined;
  mayBeEarly: boolean;
}>;
type Offered = Readonly<{ records: RecordRuns; cells: number[]; stamp: number; isEarly: boolean }>;

/** An offer that a consumer with a free slot has not started by now is sitting on a blocked thread. */
const STALE_OFFER_MS = 20;
/** While others have equally urgent work to get on with, an offer may wait this long. */
const OVERTAKEN_OFFER_MS = 250;
/** Fewer groups than this are not worth a commit of their own. */
const SPLIT_MIN = 100;
const QUEUE_CELLS = CELL_COUNT / 2;

/**
 * How many more cells a queue may take. One may fill half of the board. Of the other half each gets a share that falls
 * steeply with what is left, so that it takes thousands of queues that never end their jobs to use it up.
 */
function cellsFor(heldCount: number, freeCount: number): number {
  const mayHold = (count: number): boolean =>
    count <= QUEUE_CELLS * Math.min(1, Math.max(0, freeCount + heldCount - count) / QUEUE_CELLS) ** 4;
  if (mayHold(QUEUE_CELLS)) return Math.max(0, QUEUE_CELLS - heldCount);
  let low = heldCount;
  for (let high = heldCount + freeCount; low < high; ) {
    const middle = (low + high + 1) >> 1;
    if (mayHold(middle)) low = middle;
    else high = middle - 1;
  }
  return Math.max(low - heldCount, heldCount === 0 ? Math.min(1, freeCount) : 0);
}

function priorityOf({ block, index }: Place): number {
  return priorityAt(block.region, block.offsets[index]);
}

function expiryOf({ block, index }: Lease): number {
  return expiresAt(block.region, block.offsets[index]);
}

/** Groups have let these go in this turn, and they have yet to be lined up. */
function unblockedCountOf(queue: QueueState): number {
  return queue.row.keys ? queue.keys.unblockedCount : 0;
}

export class JobDispatch {
  readonly #context: Context;
  readonly #catalog: Catalog;
  readonly #leases: JobLeases;
  readonly #buckets = new WeakMap<QueueState, TokenBucket>();

  constructor(context: Context, catalog: Catalog, leases: JobLeases) {
    this.#context = context;
    this.#catalog = catalog;
    this.#leases = leases;
  }

  /** Takes back prefetched jobs that would keep a more urgent one waiting, or that a pause or their expiry has overtaken. */
  preempt(): void {
    for (const consumer of this.#leases.busy) this.#preempt(consumer);
  }

  take(queue: QueueState, request: Request<'takeJobs'>): Grant | AtOnce<Grant> | NotYet | UntilChange {
    const consumer = this.#leases.consumer(queue, request);
    consumer.concurrency = request.concurrency;
    consumer.attempts = request.attempts;
    consumer.isPull = request.isPull === true;
    consumer.maxPerSecond = request.maxPerSecond;
    consumer.left = false;
    const hasNewSettings = this.#takeSettings(consumer, request);
    if (queue.row.paused || queue.backlog.inLineCount + unblockedCountOf(queue) === 0) return new UntilChange(queue);
    const screening = new Screening(consumer, this.#leases.busy, this.#context.steadyMs);
    if (screening.isTaken()) return NOT_YET;
    const bucket = this.#bucket(queue);
    const allowedCount = Math.floor(bucket.available(this.#context.steadyMs));
    if (allowedCount < 1) return NOT_YET;
    this.#stealFor(consumer);
    if (queue.backlog.waitingCount + unblockedCountOf(queue) === 0) return NOT_YET;

    this.#catalog.touch(queue);
    const last = consumer.leases.at(-1);
    const waitingGroups = this.#leases.cancelled.groupsOf(queue.key);
    // Lingering, passing over a group and overtaking an offer all go by the line.
    const priorityMin = request.linger || waitingGroups ? Infinity : last ? priorityOf(last) : -Infinity;
    const heads = takeHeads(queue, this.#context, priorityMin);
    this.#preempt(consumer); // An earlier call of this turn may have brought an urgent job back.
    queue.unblock();
    const maxConcurrency = Math.min(...this.#leases.consumersOf(queue).map((each) => each.maxConcurrency));
    const countMax = Math.min(allowedCount, maxConcurrency - queue.backlog.heldCount);
    const count = this.#countFor(consumer, request, heads.length, countMax);
    // A limit needs its start stored first, and a result its setting. Nor may it overtake a grant that awaits the commit.
    const isUnlimited = Math.min(bucket.perSecond, maxConcurrency) === Infinity;
    const mayBeEarly = isUnlimited && !hasNewSettings && last?.offeredAtMs !== this.#context.steadyMs;
    const order = { count, screening, heads, waitingGroups, mayBeEarly };
    const { records, cells, stamp, isEarly } = this.#offer(consumer, order);
    bucket.spend(cells.length, this.#context.steadyMs);
    if (cells.length === 0) return NOT_YET;
    queue.row.limitedAt = bucket.perSecond < Infinity ? this.#context.nowMs : undefined;
    const holdsUp = maxConcurrency < Infinity || !!queue.row.backlog.parkedCount;
    const grant = { records: records.finish(), cells, stamp, holdsUp };
    return isEarly ? new AtOnce(grant) : grant;
  }

  #countFor(consumer: ConsumerState, request: Request<'takeJobs'>, headCount: number, countMax: number): number {
    const { queue } = consumer;
    const { inLineCount, waitingCount, tally } = queue.backlog;
    const count = Math.min(countMax, this.#share(consumer, request.count, waitingCount + headCount));
    if (request.linger) return count > 0 ? countAfterLinger(queue, request.linger, count, this.#context.nowMs) : 0;
    if (!tally.parkedCount) return count;
    // Each half of the groups runs while the engine moves the other on. Uneven halves cost less than moving heads.
    const halfCount = Math.ceil((inLineCount + headCount) * (headCount > 0 ? 2 / 3 : 1 / 2));
    return Math.min(count, Math.max(request.concurrency, SPLIT_MIN, halfCount));
  }

  /** Leases jobs from the line and the heads, most urgent first. The heads that are left join the line. */
  #offer(consumer: ConsumerState, { count, screening, heads, waitingGroups, mayBeEarly }: Order): Offered {
    const { queue } = consumer;
    const handOutBytes = this.#catalog.handOutBytes(queue);
    const records = new RecordRuns();
    const cells: number[] = [];
    const passedOver: [Block, number][] = [];
    let stamp = 0;
    const headPriority = heads.length > 0 ? priorityOf(heads[0]) : Infinity;
    let lastPriority = headPriority;
    let headCount = 0;
    let isEarly = mayBeEarly;
    while (cells.length < count && records.sizeBytes < handOutBytes) {
      const front = queue.nextReady(false);
      // A less urgent job would be taken back at once for the suspect or the head that waits.
      const isInLine = front && priorityOfRank(front.rank) <= lastPriority;
      if (!isInLine && (headCount === heads.length || lastPriority < headPriority)) break;
      const place = isInLine ? { block: front, index: front.next } : heads[headCount++];
      const { block } = place;
      const offset = block.offsets[place.index];
      let placement: Placement | 'buried' = 'ordinary';
      if (waitingGroups?.has(groupAt(queue, place))) placement = 'elsewhere';
      else if (crashesAt(block.region, offset) > 0) placement = this.#judge(consumer, block, screening);
      if (placement === 'buried') continue;
      if (placement === 'stop') break;
      if (placement === 'later' || placement === 'elsewhere') {
        if (placement === 'later') lastPriority = priorityOfRank(block.rank);
        passedOver.push([block, block.next]);
        queue.backlog.hold(block, block.next);
        continue;
      }
      isEarly &&= cells.length < EARLY_JOBS_MAX && mayStartEarly(block.region, offset, this.#context.earlyFromTicket);
      const lease = this.#leases.offer(consumer, place, placement === 'solo', isEarly);
      consumer.expiryAt = Math.min(consumer.expiryAt, expiresAt(block.region, offset));
      records.append(block.region, offset, sizeAt(block.region, offset));
      if (cells.push(lease.cell) === 1) stamp = lease.stamp;
      if (lease.solo) break;
    }
    for (const [block, index] of passedOver) queue.backlog.release(block, index);
    lineUp(queue, heads.slice(headCount));
    // It has got all that it asked for, so the suspects have not held it back.
    if (passedOver.length > 0 && cells.length === count) consumer.heldBackAtMs = undefined;
    return { records, cells, stamp, isEarly };
  }

  /** Returns whether they change what is stored. */
  #takeSettings(
    consumer: ConsumerState,
    { maxConcurrency = Infinity, keepResultsMs = 0 }: Request<'takeJobs'>,
  ): boolean {
    const { queue } = consumer;
    const consumers = this.#leases.consumersOf(queue);
    // Prefetched jobs count towards the limit, so that none can start beyond it.
    if (maxConcurrency < consumer.maxConcurrency) for (const other of consumers) this.#leases.withdraw(other);
    consumer.maxConcurrency = maxConcurrency;
    if (keepResultsMs === consumer.keepResultsMs) return false;
    consumer.keepResultsMs = keepResultsMs;
    this.#catalog.touch(queue).row.keepResultsMs =
      Math.max(...consumers.map((each) => each.keepResultsMs)) || undefined;
    return true;
  }

  leave(queue: QueueState, request: Request<'leave'>): void {
    if (request.hasCrashed) this.#leases.cancelled.endAllOf(request);
    const consumer = this.#leases.known(queue, request);
    if (!consumer) return;
    this.#leases.withdraw(consumer);
    consumer.left = true;
    consumer.hasCrashed ||= request.hasCrashed === true;
    this.#leases.forgetIfGone(consumer);
  }

  #preempt(consumer: ConsumerState): void {
    const { queue, leases } = consumer;
    if (!this.#leases.hasOffers(consumer)) return;
    if (queue.row.paused) {
      this.#leases.withdraw(consumer);
      return;
    }
    // Offers stand in order of urgency, since this runs before each grant.
    const urgency = this.#priorityAhead(consumer, priorityOf(leases[leases.length - 1]));
    if (urgency !== undefined) this.#leases.withdraw(consumer, (lease) => priorityOf(lease) > urgency);
    const { nowMs } = this.#context;
    if (consumer.expiryAt > nowMs) return;
    this.#leases.withdraw(consumer, (lease) => expiryOf(lease) <= nowMs);
    consumer.expiryAt = Math.min(...leases.map(expiryOf).filter((at) => at > nowMs));
  }

  /** As the queue's, without what the consumer cannot be given: jobs behind a cancelled handler, and some suspects. */
  #priorityAhead(consumer: ConsumerState, priority: number): number | undefined {
    const { queue } = consumer;
    const { backlog } = this.#catalog.touch(queue);
    let ahead = queue.priorityAhead(priority);
    if (ahead === undefined) return undefined;
    const waitingGroups = this.#leases.cancelled.groupsOf(queue.key);
    const passedOver: Place[] = [];
    for (; ahead !== undefined; ahead = queue.priorityAhead(priority)) {
      const block = backlog.front() as Block;
      const place = { block, index: block.next };
      if (!waitingGroups?.has(groupAt(queue, place)) && !mustRunElsewhere(place, consumer, this.#leases.busy)) break;
      passedOver.push(place);
      backlog.hold(block, place.index);
    }
    for (const { block, index } of passedOver) backlog.release(block, index);
    return ahead;
  }

  /** No more than an even share of what waits, and prefetch never takes the queue's last cells. */
  #share(consumer: ConsumerState, wanted: number, waitingCount: number): number {
    const { freeCount } = this.#leases;
    const evenShare = Math.ceil(waitingCount / this.#leases.consumersOf(consumer.queue).length);
    const freeSlots = consumer.concurrency - consumer.leases.length;
    const cellCount = cellsFor(consumer.queue.backlog.heldCount, freeCount);
    return Math.min(wanted, cellCount, Math.max(freeSlots, Math.min(evenShare, Math.floor(cellCount / 2))));
  }

  /** One limit for the queue: the lowest that any of its consumers asks for. */
  #bucket(queue: QueueState): TokenBucket {
    const perSecond = Math.min(...this.#leases.consumersOf(queue).map(({ maxPerSecond }) => maxPerSecond));
    let bucket = this.#buckets.get(queue);
    if (bucket?.perSecond !== perSecond) {
      const { nowMs, steadyMs } = this.#context;
      const { limitedAt } = queue.row;
      // It was empty after the last start, which may have been under an earlier engine.
      const sinceMs = steadyMs - Math.max(0, nowMs - (limitedAt ?? nowMs));
      bucket = new TokenBucket(perSecond, sinceMs);
      if (limitedAt !== undefined && perSecond < Infinity) bucket.spend(bucket.burst, sinceMs);
      this.#buckets.set(queue, bucket);
    }
    return bucket;
  }

  /** Takes back what others have sat on for too long and, for an idle consumer, half of what they cannot start. */
  #stealFor(asker: ConsumerState): void {
    const { queue } = asker;
    const isIdle = queue.backlog.waitingCount + unblockedCountOf(queue) === 0;
    if (isIdle && asker.leases.length >= asker.concurrency) return;
    for (const other of this.#leases.consumersOf(queue)) {
      if (other === asker || !this.#leases.hasOffers(other)) continue;
      if (this.#isSittingOnOffers(other, asker, isIdle)) {
        other.lostGrantCount++;
        this.#leases.withdraw(other);
      } else if (isIdle) {
        const keptCount = other.concurrency + Math.floor(Math.max(0, other.leases.length - other.concurrency) / 2);
        this.#leases.withdraw(other, (_, position) => position >= keptCount);
      }
    }
  }

  #isSittingOnOffers({ leases, lostGrantCount }: ConsumerState, asker: ConsumerState, someoneIsIdle: boolean): boolean {
    const oldest = leases.find((lease) => this.#leases.isOffered(lease));
    if (!oldest) return false;
    // Each loss doubles the time allowed, or two lagging threads could take a job from each other for ever.
    const waitedMs = (this.#context.steadyMs - oldest.offeredAtMs) / 2 ** lostGrantCount;
    if (waitedMs <= STALE_OFFER_MS) return false;
    if (someoneIsIdle || waitedMs > OVERTAKEN_OFFER_MS) return true;
    return this.#priorityAhead(asker, priorityOf(oldest) + 1) === undefined;
  }

  /** Buries the block's next job if its deaths have used its attempts. */
  #judge({ queue, attempts }: ConsumerState, block: Block, screening: Screening): Placement | 'buried' {
    const place = { block, index: block.next };
    const blame = blameOf(place);
    if (!isGuilty(blame, attemptsMaxOf(place, attempts))) return screening.judge(block);
    if (!this.#context.mayMove) return 'stop';
    queue.history.record(block, block.next, 'failed', blame.attempts, CRASH);
    queue.bury(block, block.next, CRASH, blame.attempts);
    return 'buried';
  }
}
