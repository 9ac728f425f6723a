/** The calls about one job. */

import type { Failure } from '../../base/failure.js';
import type { Answer, JobName, Request } from '../../ipc/calls.js';
import { failureAt } from '../../ring/envelope.js';
import { idAt, ticketOf } from '../../ring/id.js';
import { sizeAt, ticketAt } from '../../ring/record.js';
import { RecordState } from '../../wal/block.js';
import type { Result } from '../../wal/results.js';
import { type Context, type NotYet, UntilChange } from '../context.js';
import { type Found, findMessage } from '../queues/lookup.js';
import type { QueueState } from '../queues/queue-state.js';
import { unknownJobError, type Verdict } from '../results/verdicts.js';
import type { Waiter, Waiters } from '../results/waiters.js';
import type { JobLeases } from './leases.js';
import { leaseAt, runOf } from './runs.js';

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
      const result = 'id' in job ? this.#resultOf(queue, job.id) : undefined;
      if (!result || result.finishedMicroseconds > 0) return { records: [] };
      const { region, offset, finishedAt, value } = result;
      return { records: [region.view(offset, offset + sizeAt(region, offset))], state: 'completed', finishedAt, value };
    }
    const records = [queue.dead.expand(found.region, found.offset, found.state === 'dead').bytes];
    const isHeld = found.state === 'waiting' && found.block.states[found.index] === RecordState.HELD;
    const lease = isHeld ? leaseAt(this.#leases, queue, found) : undefined;
    // Without a lease it is a forwarder's.
    const run = lease ? runOf(this.#leases, lease, this.#context.nowMs) : isHeld ? {} : undefined;
    return { records, state: run ? 'active' : found.state, run };
  }

  /** By its key, every holder goes: a running job, and one that was pushed meanwhile. */
  cancel(queue: QueueState, job: JobName): boolean {
    let hasRemoved = false;
    for (let found = this.#find(queue, job); found; found = 'id' in job ? undefined : this.#find(queue, job)) {
      const lease = found.state === 'waiting' ? leaseAt(this.#leases, queue, found) : undefined;
      if (lease && !this.#leases.revoke(lease)) continue;
      if (found.state === 'waiting') queue.drop(found.block, found.index, 'cancelled');
      else queue.dropSorted(found, 'cancelled');
      hasRemoved = true;
    }
    return hasRemoved;
  }

  promote(queue: QueueState, id: string): boolean {
    const found = this.#find(queue, { id });
    if (found?.state !== 'delayed') return false;
    queue.delayed.takeFrom(found.key, (region, offset) => ticketAt(region, offset) === ticketOf(id));
    queue.revive('delayed', found.region, found.offset);
    return true;
  }

  result(queue: QueueState, request: Request<'result'>): Verdict | UntilChange | NotYet {
    const verdict = this.#waiterOf.get(request)?.verdict;
    if (verdict) return verdict;
    const found = this.#find(queue, request);
    if (!found) {
      const result = this.#resultOf(queue, request.id);
      const isLate =
        result && result.finishedMicroseconds > 0 && request.askedMicroseconds > result.finishedMicroseconds;
      if (!result && request.askedMicroseconds === 0)
        return this.#waiters.recent.seek(ticketOf(request.id) ?? -1, queue.key);
      return !result || isLate ? unknownJobError() : { value: result.value };
    }
    if (found.state === 'dead') {
      const failure: Failure = JSON.parse(failureAt(queue.dead.expand(found.region, found.offset, true), 0));
      return { failure };
    }
    const waiter = this.#waiters.add(queue.key, ticketAt(found.region, found.offset));
    this.#waiterOf.set(request, waiter);
    return new UntilChange(waiter);
  }

  /** A key names the latest of its messages that is waiting, delayed or active. */
  #find(queue: QueueState, job: JobName): Found | undefined {
    if ('id' in job) {
      const ticket = ticketOf(job.id);
      const found = ticket === undefined ? undefined : findMessage(queue, ticket);
      return found && idAt(found.region, found.offset) === job.id ? found : undefined;
    }
    const ticket = queue.row.keys && queue.keys.latestOf(job.dedupeKey);
    return ticket === undefined ? undefined : findMessage(queue, ticket);
  }

  #resultOf(queue: QueueState, id: string): Result | undefined {
    const ticket = ticketOf(id);
    const result = ticket === undefined ? undefined : queue.outcomes.results.get(ticket);
    return result && result.untilAt > this.#context.nowMs && idAt(result.region, result.offset) === id
      ? result
      : undefined;
  }
}
