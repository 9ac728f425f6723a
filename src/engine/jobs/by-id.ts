/** The calls that name messages by their id or key. */

import type { Failure } from '../../base/failure.js';
import type { Answer, JobName, Reply, Request } from '../../ipc/calls.js';
import { attemptsAt, failureAt } from '../../ring/envelope.js';
import { idAt, ticketOf } from '../../ring/id.js';
import { sizeAt, ticketAt } from '../../ring/record.js';
import { RecordState } from '../../wal/block.js';
import { isClaim, type Kept } from '../../wal/results.js';
import { Table } from '../../wal/tables.js';
import { type Context, NOT_YET, type NotYet, UntilChange } from '../context.js';
import {
  type Found,
  findById,
  findMessage,
  findMessages,
  type InBacklog,
  type InSorted,
  ticketsOf,
} from '../queues/lookup.js';
import type { QueueState } from '../queues/queue-state.js';
import { notKeptError, type Verdict } from '../results/verdicts.js';
import type { Waiter, Waiters } from '../results/waiters.js';
import type { JobLeases } from './leases.js';
import { leaseAt, runOf } from './runs.js';

const BY_HAND: Failure = { name: 'Buried', message: 'It was set aside by hand.' };

function keptFor(queue: QueueState, id: string): Kept | undefined {
  return findById(queue, id, (ticket) => queue.outcomes.kept(ticket));
}

export class JobsById {
  readonly #context: Context;
  readonly #leases: JobLeases;
  readonly #waiters: Waiters;
  readonly #waiterOf = new WeakMap<Request<'result'>, Waiter>();

  constructor(context: Context, leases: JobLeases, waiters: Waiters) {
    this.#context = context;
    this.#leases = leases;
    this.#waiters = waiters;
  }

  get(queue: QueueState, job: JobName): Answer<'get'> {
    const found = this.#find(queue, job);
    if (!found) {
      const kept = 'id' in job ? keptFor(queue, job.id) : undefined;
      if (!kept || isClaim(kept)) return { records: [] };
      const { region, offset, finishedAt, value } = kept;
      return { records: [region.view(offset, offset + sizeAt(region, offset))], state: 'completed', finishedAt, value };
    }
    const { region, offset } = found;
    const expanded = queue.expanded(region, offset, found.state === 'dead');
    const records = [expanded?.bytes ?? region.view(offset, offset + sizeAt(region, offset))];
    const isHeld = found.state === 'waiting' && found.block.states[found.index] === RecordState.HELD;
    const lease = isHeld ? leaseAt(this.#leases, queue, found) : undefined;
    // A held message without a lease is in a forwarder's batch.
    const run = lease ? runOf(this.#leases, lease, this.#context.nowMs) : isHeld ? {} : undefined;
    return { records, state: run ? 'active' : found.state, run };
  }

  /** A dedupe key can name several messages, such as a running job and a later push. All of them are removed. */
  cancel(queue: QueueState, { job, sparesRunning }: Request<'cancel'>): boolean {
    let hasRemoved = false;
    for (const ticket of this.#ticketsOf(queue, job)) {
      const found = findMessage(queue, ticket);
      if (!found || ('id' in job && idAt(found.region, found.offset) !== job.id)) continue;
      if (found.state === 'waiting' && found.block.states[found.index] === RecordState.HELD) {
        const lease = leaseAt(this.#leases, queue, found);
        if (lease ? !this.#leases.revoke(lease, !sparesRunning) : sparesRunning) continue;
      }
      queue.remove([found], 'cancelled');
      hasRemoved = true;
    }
    return hasRemoved;
  }

  promote(queue: QueueState, id: string): boolean {
    const found = this.#find(queue, { id });
    if (found?.state === 'delayed') queue.reviveAll([found]);
    return found?.state === 'delayed';
  }

  retryDead(queue: QueueState, ids: readonly string[]): Reply<'retryDead'> {
    const { found, rest } = this.#findSome(queue, ids, Table.DEAD);
    queue.reviveAll(found as InSorted[]);
    return { count: found.length, rest };
  }

  /** Takes messages that wait, also prefetched or in a forwarder's batch. A job that has started is left. */
  bury(queue: QueueState, ids: readonly string[]): Reply<'bury'> {
    const { found, rest } = this.#findSome(queue, ids, Table.BLOCK);
    let count = 0;
    for (const place of found as InBacklog[]) {
      const lease = leaseAt(this.#leases, queue, place);
      if (place.block.states[place.index] === RecordState.DONE || (lease && !this.#leases.revoke(lease, false)))
        continue;
      queue.bury(place.block, place.index, BY_HAND, attemptsAt(place.region, place.offset));
      count++;
    }
    return { count, rest };
  }

  /** `mayBeInLane`: the push may be among those that a full disk keeps the engine from storing. */
  result(queue: QueueState, request: Request<'result'>, mayBeInLane: boolean): Verdict | NotYet | UntilChange {
    const verdict = this.#waiterOf.get(request)?.verdict;
    if (verdict) return verdict;
    let found = this.#find(queue, request);
    let claimedMs = 0;
    if (!found) {
      let kept = keptFor(queue, request.id);
      if (!kept && mayBeInLane) return NOT_YET;
      if (kept && isClaim(kept)) {
        claimedMs = kept.keepMs;
        found = findMessage(queue, kept.awaitedTicket);
        kept = queue.outcomes.kept(kept.awaitedTicket);
      }
      if (!found) return kept && !isClaim(kept) ? { value: kept.value } : notKeptError();
    }
    if (found.state === 'dead') {
      const failure: Failure = JSON.parse(failureAt(queue.dead.expand(found.region, found.offset), 0));
      return { failure };
    }
    const waiter = this.#waiters.add(ticketAt(found.region, found.offset));
    waiter.claimedMs = Math.max(waiter.claimedMs, claimedMs);
    this.#waiterOf.set(request, waiter);
    return new UntilChange(waiter);
  }

  /** A key names those of its messages that are waiting, delayed or active, the latest first. */
  #ticketsOf(queue: QueueState, job: JobName): number[] {
    if ('id' in job) return ticketsOf(queue, [job.id]).map(([ticket]) => ticket);
    return queue.row.keys ? queue.keys.holdersOf(job.dedupeKey) : [];
  }

  #find(queue: QueueState, job: JobName): Found | undefined {
    if ('id' in job) return findById(queue, job.id, (ticket) => findMessage(queue, ticket));
    const [ticket] = this.#ticketsOf(queue, job);
    return ticket === undefined ? undefined : findMessage(queue, ticket);
  }

  /** In the order pushed. `rest` holds the ids that this turn had no time for. */
  #findSome(queue: QueueState, ids: readonly string[], table: number): { found: Found[]; rest: string[] } {
    const wanted = new Set(ids);
    const candidates = ticketsOf(queue, ids);
    const tickets = [...new Set(candidates.map(([ticket]) => ticket))];
    const { found, rest } = findMessages(queue, tickets, (key) => key[0] === table, this.#context.newBudget());
    const unreached = new Set(rest);
    const chosen = found.filter(({ region, offset }) => wanted.delete(idAt(region, offset)));
    const left = new Set(candidates.filter(([ticket]) => unreached.has(ticket)).map(([, inId]) => inId));
    return { found: chosen, rest: [...wanted].filter((id) => left.has(ticketOf(id) ?? -1)) };
  }
}
