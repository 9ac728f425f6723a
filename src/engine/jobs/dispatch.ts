/** Answers a consumer that asks for jobs: gathers the facts, lets grant.ts decide how many, and leases them. */

import { TokenBucket } from '../../base/token-bucket.js';
import type { Answer, Call, Request } from '../../ipc/calls.js';
import { crashesAt, expiresAt } from '../../ring/envelope.js';
import { sizeAt } from '../../ring/record.js';
import type { Block } from '../../wal/block.js';
import { type Context, NOT_YET, type NotYet, UntilChange } from '../context.js';
import type { TapKeeper } from '../direct/tap-keeper.js';
import type { Catalog } from '../queues/catalog.js';
import { priorityOfRank, type QueueState } from '../queues/queue-state.js';
import { RecordRuns } from '../record-runs.js';
import type { ConsumerState } from './consumer-state.js';
import { decideGrant } from './grant.js';
import type { JobLeases } from './leases.js';
import { type Placement, Screening } from './screening.js';
import { attemptsMaxOf, blameOf, CRASH, isGuilty, type Place } from './suspects.js';
import type { TakeBack } from './take-back.js';

type Grant = Answer<'takeJobs'>;

export class JobDispatch {
  readonly #context: Context;
  readonly #catalog: Catalog;
  readonly #leases: JobLeases;
  readonly #takeBack: TakeBack;
  readonly #taps: TapKeeper;
  readonly #buckets = new WeakMap<QueueState, TokenBucket>();

  constructor(context: Context, catalog: Catalog, leases: JobLeases, takeBack: TakeBack, taps: TapKeeper) {
    this.#context = context;
    this.#catalog = catalog;
    this.#leases = leases;
    this.#takeBack = takeBack;
    this.#taps = taps;
  }

  take(queue: QueueState, request: Request<'takeJobs'>, call: Call): Grant | NotYet | UntilChange {
    const { nowMs, steadyMs } = this.#context;
    const consumer = this.#leases.consumer(queue, request);
    this.#takeSettings(consumer, request);
    queue.unblock();
    const consumers = this.#leases.consumersOf(queue);
    const maxConcurrency = Math.min(...consumers.map((each) => each.maxConcurrency));
    const bucket = this.#bucket(queue);
    const isLimited = Math.min(bucket.perSecond, maxConcurrency) < Infinity;
    const isIdle = queue.waitingCount === 0 && !consumers.some((each) => this.#leases.hasOffers(each));
    if (isLimited || !isIdle) this.#taps.close(queue);
    const mayTap = !!request.mayTap && !request.linger && !isLimited && !consumer.leases[0]?.solo;
    this.#taps.want(queue, request, mayTap);
    if (queue.row.paused || isIdle) {
      const hasSlot = consumers.length === 1 || consumer.leases.length < consumer.concurrency;
      if (mayTap && hasSlot) this.#taps.open(queue, request, call);
      // A job that ends may let its group go on, and only a turn finds that out.
      return !queue.row.paused && queue.heldCount > 0 && queue.row.backlog.parkedCount
        ? NOT_YET
        : new UntilChange(queue);
    }
    if (this.#taps.urgeIntakeFor(queue) && this.#taps.isAccounting) return NOT_YET;
    const screening = new Screening(consumer, this.#leases.busy, steadyMs);
    const startsAllowed = screening.isTaken() ? 0 : Math.floor(bucket.available(steadyMs));
    if (startsAllowed < 1) return NOT_YET;
    this.#takeBack.forConsumer(consumer);
    if (queue.waitingCount === 0) return NOT_YET;
    this.#takeBack.overtaken([consumer]); // An earlier call of this turn may have brought an urgent job back.

    const { linger } = request;
    const count = decideGrant({
      wantedCount: request.count,
      freeSlotCount: consumer.concurrency - consumer.leases.length,
      waitingCount: queue.waitingCount,
      heldCount: queue.heldCount + this.#taps.unstoredCountOf(queue),
      consumerCount: consumers.length,
      startsAllowed,
      maxConcurrency,
      freeCellCount: this.#leases.cells.freeCount,
      linger: linger && { batchSize: linger.batchSize, isOver: queue.hasLingered(linger.lingerMs) },
    });

    const grant = this.#lease(consumer, count, screening);
    bucket.spend(grant.cells.length, steadyMs);
    if (grant.cells.length === 0) return NOT_YET;
    queue.edit().limitedAt = bucket.perSecond < Infinity ? nowMs : undefined;
    return { ...grant, holdsUp: maxConcurrency < Infinity || !!queue.row.backlog.parkedCount };
  }

  leave(queue: QueueState, request: Request<'leave'>): null | NotYet {
    this.#taps.leave(queue, request);
    if (request.hasCrashed && this.#taps.urgeIntakeFor(queue)) return NOT_YET;
    if (request.hasCrashed) this.#leases.cancelled.endAllOf(request);
    const consumer = this.#leases.known(queue, request);
    if (!consumer) return null;
    this.#leases.withdraw(consumer);
    consumer.left = true;
    consumer.hasCrashed ||= request.hasCrashed === true;
    this.#leases.forgetIfGone(consumer);
    return null;
  }

  /** Up to `count` jobs from the front of the line. */
  #lease(consumer: ConsumerState, count: number, screening: Screening): Omit<Grant, 'holdsUp'> {
    const { queue } = consumer;
    const handOutBytes = this.#catalog.handOutBytes(queue);
    const records = new RecordRuns();
    const cells: number[] = [];
    const passedOver: Place[] = [];
    let claimed: number[] | undefined;
    let serial = 0;
    let lastPriority = Infinity;
    while (cells.length < count && records.sizeBytes < handOutBytes) {
      const block = queue.nextReady(false);
      // Stop at jobs less urgent than a suspect that was passed over: they would be taken back at once.
      if (!block || priorityOfRank(block.rank) > lastPriority) break;
      const { region, next: index } = block;
      const offset = block.offsets[index];
      const placement = crashesAt(region, offset) > 0 ? this.#judge(consumer, block, screening) : 'ordinary';
      if (placement === 'buried') continue;
      if (placement === 'stop') break;
      if (placement === 'later' || placement === 'elsewhere') {
        if (placement === 'later') lastPriority = priorityOfRank(block.rank);
        passedOver.push({ block, index });
        queue.backlog.hold(block, index);
        continue;
      }
      const lease = this.#leases.offer(consumer, { block, index }, placement === 'solo');
      consumer.expiryAt = Math.min(consumer.expiryAt, expiresAt(region, offset));
      records.append(region, offset, sizeAt(region, offset));
      if (cells.push(lease.cell) === 1) serial = lease.serial;
      if (queue.claimedMs(region, offset) > 0) {
        claimed ??= [];
        claimed.push(lease.cell);
      }
      if (lease.solo) break;
    }
    for (const { block, index } of passedOver) queue.backlog.release(block, index);
    // It has got all that it asked for, so the suspects have not held it back.
    if (passedOver.length > 0 && cells.length === count) consumer.heldBackAtMs = undefined;
    return { records: records.finish(), cells, serial, claimed };
  }

  #takeSettings(consumer: ConsumerState, request: Request<'takeJobs'>): void {
    const { concurrency, attempts, isPull = false, maxPerSecond, maxConcurrency = Infinity } = request;
    const { keepResultsMs = 0 } = request;
    const { queue } = consumer;
    const consumers = this.#leases.consumersOf(queue);
    // Prefetched jobs count towards the limit, so that none can start beyond it.
    if (maxConcurrency < consumer.maxConcurrency) for (const other of consumers) this.#leases.withdraw(other);
    Object.assign(consumer, { concurrency, attempts, isPull, maxPerSecond, maxConcurrency, left: false });
    if (keepResultsMs === consumer.keepResultsMs) return;
    consumer.keepResultsMs = keepResultsMs;
    queue.edit().keepResultsMs = Math.max(...consumers.map((each) => each.keepResultsMs)) || undefined;
  }

  /** One rate limit for the queue: the lowest that any of its consumers asks for. */
  #bucket(queue: QueueState): TokenBucket {
    const perSecond = Math.min(...this.#leases.consumersOf(queue).map(({ maxPerSecond }) => maxPerSecond));
    let bucket = this.#buckets.get(queue);
    if (bucket?.perSecond !== perSecond) {
      const { nowMs, steadyMs } = this.#context;
      const { limitedAt } = queue.row;
      // Assume that the last start emptied the bucket, so that the limit also holds over a restart of the engine.
      const sinceMs = steadyMs - Math.max(0, nowMs - (limitedAt ?? nowMs));
      bucket = new TokenBucket(perSecond, sinceMs);
      if (limitedAt !== undefined && perSecond < Infinity) bucket.spend(bucket.burst, sinceMs);
      this.#buckets.set(queue, bucket);
    }
    return bucket;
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
