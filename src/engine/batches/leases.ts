/**
 * The engine's side of forwarding: who forwards each queue, and which batches are out.
 *
 * F1  A batch is committed before the forwarder sees it, so after any crash it can be sent again exactly as it was. One
 *     that the forwarder took from its tap is recorded here only if it is still out when the lanes are stored.
 * F2  A queue keeps its forwarder for as long as that thread lives, through takeovers too.
 * F3  A once-only batch whose forwarder has gone may or may not have arrived. It stays held, out of reach of expiry
 *     and purge, until the next forwarder has sent it again under its first name.
 */
import { doubled } from '../../base/backoff.js';
import type { Answer, BatchName, Call, Request, StepAside } from '../../ipc/calls.js';
import { FORWARDER } from '../../ipc/taps.js';
import { attemptsAt, dueAt, parseLabelsAt } from '../../ring/envelope.js';
import { sizeAt, ticketAt } from '../../ring/record.js';
import { type Block, RecordState } from '../../wal/block.js';
import type { BatchRow, ReadonlyRow, Span } from '../../wal/schema.js';
import { type Context, NOT_YET, type NotYet, UntilChange } from '../context.js';
import type { TapKeeper } from '../direct/tap-keeper.js';
import type { Catalog } from '../queues/catalog.js';
import type { QueueState } from '../queues/queue-state.js';
import { RecordRuns } from '../record-runs.js';
import { holdInSpans, splitOffFirst, UNSPLIT } from './spans.js';

/** A batch that holds this many whole blocks is full enough, so the next block is not split to top it up. */
const FULL_BLOCK_COUNT = 32;
const BACKOFF_FIRST_MS = 1000;
const BACKOFF_MAX_MS = 3_600_000;
const OUT_OF_ATTEMPTS = 'The message stepped aside until it had no attempts left.';

type Take = Request<'takeBatch'>;

function isNamed(batch: BatchName, name: BatchName): boolean {
  return batch.number === name.number && batch.epoch === name.epoch;
}

/** Whether the caller has taken the batch from its tap. */
function isFromTap(batch: ReadonlyRow<BatchRow>, { tapEpoch }: Pick<Take, 'tapEpoch'>): boolean {
  return batch.epoch === tapEpoch && !batch.isMaybeSent;
}

export class BatchLeases {
  readonly #context: Context;
  readonly #catalog: Catalog;
  readonly #taps: TapKeeper;

  constructor(context: Context, catalog: Catalog, taps: TapKeeper) {
    this.#taps = taps;
    this.#context = context;
    this.#catalog = catalog;
  }

  /** Frees the queues whose forwarder has died. */
  collect(): void {
    for (const queue of this.#catalog.forwarded) {
      const { forwarder } = queue.row;
      if (!forwarder || this.#context.isAlive(forwarder.holder)) continue;
      queue.edit().forwarder = null;
      this.putBack(queue, (batch) => !batch.onceOnly && !this.#isPartial(queue, batch)); // F3
    }
  }

  claim(queue: QueueState, { epoch, holder }: Request<'claim'>): Answer<'claim'> | NotYet | UntilChange {
    if (!queue.row.forwarder && this.#context.isAlive(holder)) queue.edit().forwarder = { epoch, holder };
    if (!queue.row.forwarder) return NOT_YET;
    return queue.row.forwarder.epoch === epoch ? null : new UntilChange(queue);
  }

  take(queue: QueueState, request: Take, call: Call): Answer<'takeBatch'> | NotYet | UntilChange {
    const claimed = this.claim(queue, request);
    if (claimed !== null) return claimed;
    if (request.sendEarly && !queue.row.forwarder?.sendsEarly)
      Object.assign(queue.edit().forwarder ?? {}, { sendsEarly: true });
    if (queue.row.paused && !(request.isRepeat && queue.row.batches.length > 0)) return new UntilChange(queue);
    const { epoch, number, holding, exceptEpochs, onceOnly } = request;
    // Delayed messages stay here while the queue has groups or dedupe keys, which do not work once a message is at the broker.
    const sendEarly = request.sendEarly && (request.keepsKeys || !queue.row.keys?.members.count);
    const records = new RecordRuns();
    const promotes = sendEarly && !this.#hasAside(queue);
    const hasEarly = sendEarly && queue.row.delayed.count > 0;
    const mayTap = !hasEarly && this.#taps.isFreeFor(queue, request.tapEpoch) && !!request.mayTap;
    this.#taps.want(queue, { holder: request.holder, consumer: FORWARDER }, mayTap);
    if (queue.waitingCount > 0 || queue.row.batches.length > 0 || !mayTap) {
      this.#taps.close(queue);
      if (this.#taps.urgeIntakeFor(queue) && this.#taps.isAccounting) return NOT_YET;
    }
    // What a dead forwarder had out while the rest of it was in the lanes. Only a once-only batch has to stay as it is.
    const isLeftOver = (recorded: ReadonlyRow<BatchRow>): boolean =>
      !recorded.onceOnly && recorded.epoch !== epoch && recorded.epoch !== request.tapEpoch;
    this.putBack(queue, (recorded) => isLeftOver(recorded) && !this.#isPartial(queue, recorded));
    const whole = queue.row.batches.filter((recorded) => !this.#isPartial(queue, recorded));
    // A batch from its tap is being sent. Nothing more is taken meanwhile, as behind any send that is slow.
    if (whole.some((recorded) => isFromTap(recorded, request))) return new UntilChange(queue);
    const due = whole.filter(
      (recorded) => !holding?.some((name) => isNamed(recorded, name)) && !exceptEpochs?.includes(recorded.epoch),
    );
    // Its own comes first, since it may be asking for that again while older ones are passed over.
    let batch = due.find((recorded) => recorded.epoch === epoch) ?? due.at(0);
    if (batch?.number === UNSPLIT) {
      splitOffFirst(queue, batch.epoch);
      return this.take(queue, request, call);
    }
    if (batch) {
      this.#each(queue, batch.spans, RecordState.HELD, ({ region, offsets }, index) => {
        records.append(region, offsets[index], sizeAt(region, offsets[index]));
      });
      if (records.count === 0) {
        // Damage has taken all of it.
        this.putBack(queue, (other) => other === batch);
        return this.take(queue, request, call);
      }
    } else {
      if (hasEarly && promotes) queue.promoteEarly();
      if (queue.waitingCount === 0 && !exceptEpochs?.length) {
        if (mayTap) this.#taps.openForForwarder(queue, request, call);
        return hasEarly ? NOT_YET : new UntilChange(queue);
      }
      if (this.#lingers(queue, request)) return NOT_YET;
      batch = {
        epoch,
        number,
        onceOnly,
        spans: this.#fill(queue, { ...request, sendEarly }, records),
      };
      if (records.count > 0)
        queue.edit().batches.push(batch); // F1
      else if (!request.except) return NOT_YET;
    }
    const more =
      queue.waitingCount > 0 || batch !== queue.row.batches.at(-1) || (promotes && queue.row.delayed.count > 0);
    const { buriedInARow = 0 } = queue.row;
    return { epoch: batch.epoch, number: batch.number, records: records.finish(), more, buriedInARow };
  }

  settle(queue: QueueState, request: Request<'settle'>): null | NotYet {
    const { batch: name, tickets, failures, retries } = request;
    if (name.epoch === queue.row.direct?.epoch && this.#taps.urgeIntakeFor(queue)) return NOT_YET;
    const batch = queue.row.batches.find((recorded) => isNamed(recorded, name));
    if (!batch) return null;
    const chosen = tickets && new Map(tickets.map((ticket, place) => [ticket, place]));
    const isOneByOne = chosen || failures || retries;
    const spans = isOneByOne ? batch.spans : this.#deliverWholeBlocks(queue, batch.spans);
    const deadBefore = queue.row.totals.dead;
    let leftCount = 0;
    this.#each(queue, spans, RecordState.HELD, (block, index) => {
      const place = chosen ? chosen.get(ticketAt(block.region, block.offsets[index])) : 0;
      if (place === undefined) leftCount++;
      else if (failures) queue.bury(block, index, failures[place], attemptsAt(block.region, block.offsets[index]) + 1);
      else if (retries) this.#stepAside(queue, block, index, retries[place]);
      else queue.deliver(block, index);
    });
    const row = queue.edit();
    row.buriedInARow = failures || retries ? (row.buriedInARow ?? 0) + row.totals.dead - deadBefore : undefined;
    if (leftCount === 0) row.batches = row.batches.filter((other) => other !== batch);
    return null;
  }

  rewind(queue: QueueState, request: Request<'rewind'>): null | NotYet {
    const { epoch, tapEpoch, holder, keep, resign } = request;
    const isForwarder = queue.row.forwarder?.epoch === epoch;
    if (isForwarder) this.#taps.leave(queue, { holder, consumer: FORWARDER });
    if (this.#taps.urgeIntakeFor(queue) && this.#taps.isAccounting) return NOT_YET;
    if (queue.row.direct && queue.row.direct.epoch === tapEpoch) this.#taps.returnUnstored(queue);
    this.putBack(queue, (batch) => isFromTap(batch, request) || (batch.epoch === epoch && batch.number !== keep));
    if (resign && isForwarder) queue.edit().forwarder = null;
    return null;
  }

  putBack(queue: QueueState, selects: (batch: ReadonlyRow<BatchRow>) => boolean): void {
    const batches = queue.row.batches.filter(selects);
    if (batches.length === 0) return;
    for (const batch of batches) {
      this.#each(queue, batch.spans, RecordState.HELD, (block, index) => queue.release(block, index));
    }
    queue.edit().batches = queue.edit().batches.filter((batch) => !selects(batch));
  }

  /** Whether the rest of the batch may still be in the lanes. */
  #isPartial(queue: QueueState, { epoch }: BatchName): boolean {
    return epoch === queue.row.direct?.epoch && this.#taps.unstoredCountOf(queue) > 0;
  }

  /** Returns the spans that are left. */
  #deliverWholeBlocks(queue: QueueState, spans: readonly Span[]): Span[] {
    const { backlog } = queue;
    return spans.filter(([rank, sequence, start, end]) => {
      const block = backlog.locate(rank, sequence);
      if (!block?.isWholly(RecordState.HELD) || end - start !== block.heldCount) return true;
      queue.deliverAll(block);
      return false;
    });
  }

  /** It keeps only its last error, so however often it steps aside, it grows once. */
  #stepAside(
    queue: QueueState,
    block: Block,
    index: number,
    { delayMs, backsOff, error, attemptsMax }: StepAside,
  ): void {
    const { region } = block;
    const offset = block.offsets[index];
    const usedCount = attemptsAt(region, offset);
    // A first try counts whoever was at fault, but only the message's own fault can make it the last.
    const attempts = attemptsMax === undefined ? Math.max(1, usedCount) : usedCount + 1;
    const isLast = attemptsMax !== undefined && attempts >= (parseLabelsAt(region, offset).maxAttempts ?? attemptsMax);
    const failure = error === undefined ? undefined : { name: 'Error', message: error };
    queue.history.record(block, index, isLast ? 'failed' : 'retried', attempts, failure);
    if (isLast) {
      queue.bury(block, index, failure ?? { name: 'Error', message: OUT_OF_ATTEMPTS }, attempts);
      return;
    }
    const backoffMs = backsOff ? doubled(BACKOFF_FIRST_MS, attempts, BACKOFF_MAX_MS) : 0;
    const until = this.#context.nowMs + Math.max(delayMs, backoffMs);
    queue.edit().asideUntil = Math.max(queue.row.asideUntil ?? 0, until);
    // One that was handed over before it was due keeps its own time.
    queue.retry(block, index, { attempts, dueAt: Math.max(until, dueAt(region, offset)) }, failure);
  }

  #hasAside(queue: QueueState): boolean {
    const { asideUntil, delayed } = queue.row;
    if (asideUntil === undefined) return false;
    if (asideUntil > this.#context.nowMs && delayed.count > 0) return true;
    queue.edit().asideUntil = undefined;
    return false;
  }

  /** The wait counts from when the first message was ready, so a backlog and a repeat go at once. */
  #lingers(queue: QueueState, request: Request<'takeBatch'>): boolean {
    const { lingerMs, count } = request;
    const { waitingCount, row } = queue;
    if (!lingerMs || waitingCount >= count) return false;
    const waitingBytes = (row.backlog.bytes * waitingCount) / row.backlog.count;
    return waitingBytes < this.#maxBytes(queue, waitingCount, request) && !queue.hasLingered(lingerMs);
  }

  #maxBytes(queue: QueueState, count: number, { bodyBytes, recordBytes = Infinity }: Take): number {
    return Math.min(recordBytes, this.#catalog.handOutBytes(queue, count, bodyBytes));
  }

  #fill(queue: QueueState, request: Take, records: RecordRuns): Span[] {
    const { count, sendEarly, except } = request;
    const fits = (moreCount: number, moreBytes: number): boolean =>
      records.count + moreCount <= count &&
      records.sizeBytes + moreBytes <= this.#maxBytes(queue, records.count + moreCount, request);
    const spans: Span[] = [];
    const unwanted = except && new Set(except);
    const passed: [Block, number][] = [];
    while (records.count < count) {
      const block = queue.nextReady(sendEarly);
      if (!block) break;
      const { region, next: index, left } = block;
      if (unwanted?.has(ticketAt(region, block.offsets[index]))) {
        // Held for the moment, so that `nextReady` goes on to the next.
        queue.backlog.hold(block, index);
        passed.push([block, index]);
        continue;
      }
      const isWhole = !unwanted && block.isWholly(RecordState.WAITING);
      if (isWhole && fits(left.count, left.bytes)) {
        records.append(region, 0, left.bytes, left.count);
        spans.push([block.rank, block.sequence, 0, left.count]);
        queue.backlog.holdAll(block);
        continue;
      }
      // A split block is handled record by record in two batches, which is worth it only to meet `count` exactly.
      if (isWhole && records.count + left.count <= count && records.sizeBytes >= FULL_BLOCK_COUNT * left.bytes) break;
      const sizeBytes = sizeAt(region, block.offsets[index]);
      if (records.count > 0 && !fits(1, sizeBytes)) break;
      records.append(region, block.offsets[index], sizeBytes);
      holdInSpans(queue, { block, index }, spans);
    }
    for (const [block, index] of passed) queue.backlog.release(block, index);
    return spans;
  }

  #each(queue: QueueState, spans: readonly Span[], state: number, visit: (block: Block, index: number) => void): void {
    const { backlog } = queue;
    for (const span of spans) backlog.eachIn(span, state, visit);
  }
}
