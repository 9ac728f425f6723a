/** The engine's state for as long as its commits succeed, and the answer to each call. */

import { SpillwayError } from '../base/errors.js';
import { Board, LEASE_CELL_COUNT } from '../ipc/board.js';
import type { Answer, Call, CallName, OnCell, Request } from '../ipc/calls.js';
import { hasReaderError, unknownCallError } from '../ipc/errors.js';
import { inspectPage } from '../recovery/inspection.js';
import type { Control } from '../ring/control.js';
import { ticketOf } from '../ring/id.js';
import { noteUnscheduled } from '../wal/holds.js';
import { hasContents, messageCountOf, newQueueRow } from '../wal/schema.js';
import { BatchLeases } from './batches/leases.js';
import { type Context, NOT_YET, type NotYet, UntilChange } from './context.js';
import { TapKeeper } from './direct/tap-keeper.js';
import { readEnds } from './families/read-ends.js';
import type { Agents } from './handoff/agents.js';
import { Leaving } from './handoff/leaving.js';
import { scheduleHashOf, Taking } from './handoff/taking.js';
import { JobsById } from './jobs/by-id.js';
import { isAtWork, type Lease, ticketOfLease } from './jobs/consumer-state.js';
import { JobDispatch } from './jobs/dispatch.js';
import { refuseFollowUps, storeFollowUps } from './jobs/follow-ups.js';
import { JobLeases } from './jobs/leases.js';
import { failJob, finishJob, postponeJob } from './jobs/reports.js';
import { restoreLeases } from './jobs/restore.js';
import { runsOf } from './jobs/runs.js';
import { TakeBack } from './jobs/take-back.js';
import { listTakenKeys, takeKeys } from './keys/taken-keys.js';
import type { Monitor } from './monitor.js';
import { list, sweep } from './queues/browse.js';
import type { Catalog } from './queues/catalog.js';
import type { Floods } from './queues/floods.js';
import { Housekeeping } from './queues/housekeeping.js';
import { OverflowPolicy } from './queues/overflow.js';
import type { QueueState } from './queues/queue-state.js';
import { Quotas } from './queues/quotas.js';
import { Timers } from './queues/timers.js';
import { clear } from './queues/upkeep.js';
import { Scheduler } from './schedules/scheduler.js';
import { StatsReader } from './stats.js';

/** How far this turn has stored the lanes, and how far pushes have got. */
export type Tickets = Readonly<{
  storedBelow: number;
  /** Pushes from before the call are still in lanes that cannot be stored. */
  isBehind: boolean;
  /** The pushes that are stored, and yet to be admitted. */
  floods: Floods;
  next(): number;
}>;

/** A returned error refuses the call and has changed nothing. A thrown one abandons the whole turn. */
type Handlers = {
  [Name in Exclude<CallName, 'join' | 'scrub'>]: (
    request: Request<Name>,
    tickets: Tickets,
    call: Call,
  ) => Answer<Name> | NotYet | UntilChange | SpillwayError;
};

export class Service {
  readonly catalog: Catalog;
  readonly jobs: JobLeases;
  readonly taps: TapKeeper;
  readonly takeBack: TakeBack;
  readonly #dispatch: JobDispatch;
  readonly batches: BatchLeases;
  readonly timers: Timers;
  readonly quotas: Quotas;
  readonly overflow: OverflowPolicy;
  readonly housekeeping: Housekeeping;
  readonly leaving: Leaving;
  readonly #taking: Taking;
  readonly #agents: Agents;
  readonly #scheduler: Scheduler;
  readonly #byId: JobsById;
  readonly #stats: StatsReader;
  readonly #context: Context;
  readonly #monitor: Monitor;

  /** Inside a transaction. */
  constructor(context: Context, catalog: Catalog, control: Control, monitor: Monitor, agents: Agents) {
    this.catalog = catalog;
    catalog.resume();
    this.jobs = new JobLeases(context, new Board(control.spare));
    restoreLeases(context, catalog, this.jobs);
    this.taps = new TapKeeper(context, catalog, this.jobs, control);
    this.batches = new BatchLeases(context, catalog, this.taps);
    this.takeBack = new TakeBack(context, this.jobs);
    this.#dispatch = new JobDispatch(context, catalog, this.jobs, this.takeBack, this.taps);
    this.quotas = new Quotas(context, catalog, monitor);
    catalog.families.hasRoom = (queueKey, sizeBytes) => this.quotas.hasRoom(catalog.byKey(queueKey), sizeBytes, true);
    this.#scheduler = new Scheduler(context, catalog, this.quotas, () => control.takeTicket());
    this.timers = new Timers(context, catalog, this.#scheduler);
    this.#byId = new JobsById(context, this.jobs, catalog.waiters);
    this.overflow = new OverflowPolicy(catalog, this.quotas);
    this.housekeeping = new Housekeeping(context, catalog);
    this.#stats = new StatsReader(context, catalog, this.jobs, monitor);
    this.leaving = new Leaving(context, catalog, this.jobs, agents);
    this.#taking = new Taking(context, catalog, this.quotas, (count) => control.takeTickets(count));
    this.#agents = agents;
    this.#context = context;
    this.#monitor = monitor;
  }

  /** The next turn has upkeep to go on with. */
  get isDue(): boolean {
    return this.overflow.isDue || this.housekeeping.isDue || this.catalog.families.isDue;
  }

  /** After the intake: applies what consumers have done, and what the pushes mean for other messages. */
  collect(checksIdle: boolean): void {
    for (const queue of this.catalog.changed) queue.removeReplaced();
    this.jobs.collect(checksIdle, !this.taps.isAccounting);
  }

  answer(call: Call, tickets: Tickets): unknown {
    const { name, request } = call;
    if (name === 'join' || name === 'scrub' || !Object.hasOwn(this.#handlers, name)) return unknownCallError(name);
    if (this.leaving.holdsUp(name, request)) return NOT_YET;
    const answer = this.#handlers[name](request as never, tickets, call);
    this.#takeBackParents();
    return answer;
  }

  /** A parent that has to wait again is parked when it is next offered. */
  #takeBackParents(): void {
    const { waitingAgain } = this.catalog.families;
    for (const key of waitingAgain) {
      waitingAgain.delete(key);
      for (const consumer of this.jobs.consumersOf(this.catalog.byKey(key))) this.jobs.withdraw(consumer);
    }
  }

  configure({ maxBytes, overflow, syncIntervalMs }: Request<'configure'>): null {
    const { row } = this.catalog;
    row.maxBytes = maxBytes ?? row.maxBytes;
    row.overflow = overflow ?? row.overflow;
    row.syncIntervalMs = syncIntervalMs ?? row.syncIntervalMs;
    this.overflow.isDue = true;
    return null;
  }

  readonly #handlers: Handlers = {
    configure: (request) => this.configure(request),
    flush: () => null,
    stats: (request) => ({
      ...this.#stats.read(request),
      ...(this.#agents.survey && { handoff: this.#agents.survey }),
    }),
    empty: (request, tickets) => {
      const queue = this.#lineOf(request);
      const { backlog, delayed, keys } = queue.row;
      // With nothing in line, whatever is parked waits for a delayed message.
      const count = request.delayedToo ? backlog.count + delayed.count : queue.inLineCount;
      if (count > 0 || keys?.unblocked.count) return new UntilChange(queue);
      // The last job may have pushed another just before it finished, and that one may still be in its lane.
      queue.emptyAtTicket ??= tickets.next();
      return tickets.storedBelow >= queue.emptyAtTicket ? null : NOT_YET;
    },
    list: (request) => {
      const queue = this.#lineOf(request);
      return list(queue, request, runsOf(this.jobs, queue, this.#context.nowMs));
    },
    sweep: (request) => {
      const queue = this.#queueOf(request);
      if (request.isRemoving && queue.hasReader) return hasReaderError(queue.name);
      if (request.isRemoving) this.batches.putBack(queue, () => true);
      if (request.state === 'waiting')
        for (const consumer of this.jobs.consumersOf(queue)) this.jobs.withdraw(consumer);
      return sweep(queue, request, this.catalog.row, this.#context);
    },
    clear: (request) => {
      const queue = this.#queueOf(request);
      if (queue.hasReader) return hasReaderError(queue.name);
      return clear(queue, this.#context.nowMs, this.#context.newBudget());
    },
    remove: (request) => {
      const queue = this.#queueOf(request);
      return queue.hasReader ? hasReaderError(queue.name) : this.#remove(queue);
    },
    retryDead: (request) => this.#byId.retryDead(this.#queueOf(request), request.ids),
    bury: (request) => (this.#context.mayMove ? this.#byId.bury(this.#queueOf(request), request.ids) : NOT_YET),
    get: (request) => this.#byId.get(this.#queueOf(request), request.job),
    cancel: (request) => this.#byId.cancel(this.#queueOf(request), request),
    promote: (request) => this.#byId.promote(this.#queueOf(request), request.id),
    result: (request, { storedBelow, next }) => {
      const ticket = ticketOf(request.id) ?? -1;
      return this.#byId.result(this.#queueOf(request), request, ticket >= storedBelow && ticket < next());
    },
    schedule: (request) => this.#scheduler.declare(this.#queueOf(request), request),
    unschedule: (request) => {
      const { schedules, key } = this.#queueOf(request);
      if (this.#agents.count > 0) noteUnscheduled(this.#context.rows, scheduleHashOf(key, request.name));
      const schedule = schedules.get(request.name);
      if (schedule) schedules.delete(schedule);
      return !!schedule;
    },
    schedules: ({ queue, from }) => this.#scheduler.list(this.catalog.byName(queue), from),
    takenKeys: (request) => listTakenKeys(this.#queueOf(request), request.from, this.#context.nowMs),
    takeKeys: (request) => takeKeys(this.#queueOf(request), request.keys, this.quotas),
    history: ({ queue }) => this.catalog.byName(queue).history.newestFirst(),
    verify: ({ from }) => inspectPage(this.#context.rows, from),
    pause: (request) => {
      const queue = this.#queueOf(request);
      const refusal = request.paused ? this.catalog.refuseSettings(queue) : undefined;
      if (refusal) return refusal;
      queue.edit().paused = request.paused;
      this.takeBack.overtaken();
      return null;
    },
    takeJobs: (request, _, call) => {
      const queue = this.#queueOf(request);
      if (queue.row.forwarder) return modeConflict(queue, 'consumed', 'forwarder');
      if (queue.row.batches.length > 0) this.batches.putBack(queue, () => true);
      return this.#dispatch.take(queue, request, call);
    },
    failJob: (request) => this.#endJob(request, failJob),
    postponeJob: (request) => this.#endJob(request, postponeJob),
    finishJob: (request, { floods }) => {
      const { followUps } = request;
      const lease = followUps && this.jobs.find(request);
      if (!lease) return this.#endJob(request, finishJob);
      const refusal = refuseFollowUps(this.catalog, this.quotas, lease, followUps);
      if (refusal) return { refusal: refusal.message };
      this.#endJob(request, finishJob);
      storeFollowUps(this.#context, this.catalog, floods, followUps);
      return null;
    },
    progress: (request) => {
      if (this.#mayBeInLane(request)) return NOT_YET;
      const lease = this.jobs.find(request);
      lease?.consumer.queue.noteProgress(ticketOfLease(lease), JSON.parse(request.json));
      return null;
    },
    children: (request) => readEnds(this.catalog.families, this.#queueOf(request), request),
    leave: (request) => this.#dispatch.leave(this.#queueOf(request), request),
    claim: (request) => {
      const queue = this.#queueOf(request);
      return this.#refuseForwarder(queue) ?? this.batches.claim(queue, request);
    },
    takeBatch: (request, _, call) => {
      const queue = this.#lineOf(request);
      return this.#refuseForwarder(queue) ?? this.batches.take(queue, request, call);
    },
    settle: (request) => this.batches.settle(this.#queueOf(request), request),
    rewind: (request) => this.batches.rewind(this.#queueOf(request), request),
    report: (request) => {
      this.#monitor.report(this.#queueOf(request), request);
      return null;
    },
    survey: (request) => {
      this.#agents.survey = request;
      return null;
    },
    holds: (request) => this.#taking.holds(request),
    takeIn: (request) => this.#taking.takeIn(request),
    beginLeaving: (request, { isBehind }) => this.leaving.begin(request, isBehind),
    readPart: (request) => this.leaving.readPart(request),
    endLeaving: (request) => this.leaving.end(request),
  };

  #queueOf({ queue }: { queue: string }): QueueState {
    return this.catalog.byName(queue);
  }

  /** With all that its groups have let go in this turn. */
  #lineOf(request: { queue: string }): QueueState {
    const queue = this.#queueOf(request);
    queue.unblock();
    return queue;
  }

  #endJob<Report extends OnCell>(
    report: Report,
    apply: (lease: Lease, report: Report, nowMs: number) => void,
  ): null | NotYet {
    if (this.#mayBeInLane(report)) return NOT_YET;
    const lease = this.jobs.take(report);
    if (lease) apply(lease, report, this.#context.nowMs);
    return null;
  }

  /** Whether the job on a cell may have been taken from a tap, and be yet to be stored. */
  #mayBeInLane({ cell }: OnCell): boolean {
    return cell >= LEASE_CELL_COUNT && !this.jobs.isLeased(cell) && !this.taps.isAccounted;
  }

  #remove(queue: QueueState): null {
    if (queue.row.familyBytes) this.catalog.families.forgetOf(queue);
    const row = queue.edit();
    // What was pushed meanwhile belongs to a new queue of the same name.
    const pushed = messageCountOf(row);
    Object.assign(row, {
      totals: { ...newQueueRow().totals, pushed },
      paused: false,
      maxBytes: undefined,
      overflow: undefined,
      keepResultsMs: undefined,
    });
    queue.usage.hasNewLimits = true;
    this.catalog.flush(queue);
    if (hasContents(row)) queue.history.delete();
    else this.catalog.delete(queue);
    return null;
  }

  #refuseForwarder(queue: QueueState): SpillwayError | undefined {
    const consumed = this.jobs.consumersOf(queue).some(isAtWork);
    return consumed ? modeConflict(queue, 'forwarded', 'consumer') : undefined;
  }
}

function modeConflict(queue: QueueState, wanted: string, rival: string): SpillwayError {
  return new SpillwayError(
    'ERR_QUEUE_MODE',
    `The queue ${JSON.stringify(queue.name)} cannot be ${wanted} while it has a ${rival}. Close one, or use two queues.`,
  );
}
