/** Waiting for a job's end: first until it has left the folder, then for BullMQ's events about it. */
import { addAbortListener } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import type { QueueEvents } from 'bullmq';
import * as bullmq from 'bullmq';
import { performance } from '../../../base/clock.js';
import { codeOf, SpillwayError } from '../../../base/errors.js';
import { type Failure, fromFailure } from '../../../base/failure.js';
import { deferred } from '../../../base/waiting.js';
import type { Queue } from '../../../client/queue.js';
import { script } from '../../../destinations/bullmq/script.js';
import { isJobId } from './by-id.js';
import { type Connected, closeAtOnce, connectionLike, silence } from './connections.js';
import { closedError, ignoreOutage, type Link } from './link.js';
import { failureOf, fromReturned, type Outcome } from './outcomes.js';

/** BullMQ trims its events, so one can be missed. */
const LOOK_EVERY_MS = 5000;

const LOOKS_PER_CALL = 250;
const RETRY_MS = 100;

type End = [state: 'pending' | 'completed' | 'dead' | 'gone', first?: string | null, second?: string | null];

/** For each id, that job's end, or else its kept outcome. */
const READ_ENDS = script<End[]>(`
local function endOf(id)
  local job, outcome = prefix .. id, call("GET", own .. "outcome:" .. id)
  if call("EXISTS", job) == 0 or outcome == '{"kind":"cancelled"}' then return { "gone", outcome } end
  if call("ZSCORE", prefix .. "failed", id) then return { "dead", unpack(call("HMGET", job, "failedReason", "stacktrace")) } end
  if call("ZSCORE", prefix .. "completed", id) then return { "completed", call("HGET", job, "returnvalue") } end
  return { "pending" }
end
local ends = {}
for index, id in ipairs(ARGV) do ends[index] = endOf(id) end
return ends`);

const LAST_END_EVENT = script<string | null>(`
for _, event in ipairs(call("XREVRANGE", prefix .. "events", "+", "-", "COUNT", 1000)) do
  if event[2][2] == "completed" or event[2][2] == "failed" then return event[1] end
end`);

class Waiter {
  id: string;
  /** Its push is known to have asked for a result. */
  readonly isAsked: boolean;
  readonly end = deferred<unknown>();
  isInFolder = true;
  /** It has been seen in Redis, so a cancel has come while it was waited for. */
  wasPending: boolean;
  /** What the event of its end said. A plain worker leaves nothing else of a job that it removes. */
  heard: { returned: unknown } | { failure: Failure } | undefined;

  constructor(id: string, isAsked: boolean) {
    this.id = id;
    this.isAsked = isAsked;
    this.wasPending = isAsked;
  }
}

/** However many calls wait, they share one timer and have one command out. */
export class Results {
  readonly #link: Link;
  readonly #local: Queue | undefined;
  readonly #waiters = new Map<string, Set<Waiter>>();
  /** Those whose job is to be looked at. */
  readonly #due = new Set<Waiter>();
  #isLooking = false;
  #listening: { events: QueueEvents; connected: Connected; timer: NodeJS.Timeout } | undefined;
  #heardId = '0-0';

  constructor(link: Link, local: Queue | undefined) {
    this.#link = link;
    this.#local = local;
  }

  /** Waits through an outage. */
  async wait(id: string, signal: AbortSignal | undefined, isAsked: boolean): Promise<unknown> {
    signal?.throwIfAborted();
    this.#link.closed.throwIfAborted();
    if (!isJobId(this.#link, id)) throw goneError();
    const waiter = new Waiter(id, isAsked);
    this.#listen();
    this.#add(waiter);
    const listener = signal && addAbortListener(signal, () => waiter.end.reject(signal.reason));
    // A signal of its own, since adding a listener takes longer with each one that a signal has.
    const over = new AbortController();
    this.#leftFolder(id, over.signal).then(() => {
      waiter.isInFolder = false;
      if (!over.signal.aborted) this.#look(waiter);
    }, waiter.end.reject);
    try {
      return await waiter.end.promise;
    } finally {
      listener?.[Symbol.dispose]();
      this.#remove(waiter);
      if (waiter.isInFolder) over.abort();
    }
  }

  async close(): Promise<void> {
    if (!this.#listening) return;
    const { events, connected, timer } = this.#listening;
    clearInterval(timer);
    this.#forEachWaiter((waiter) => waiter.end.reject(closedError()));
    // Its client is always its own, though BullMQ 5 may take it for shared.
    silence(events)[0]
      ._client.on('error', () => {})
      .disconnect();
    await closeAtOnce(events);
    connected.release();
  }

  /** A job that leaves the folder for Redis is gone, as far as the folder knows. */
  async #leftFolder(id: string, signal: AbortSignal): Promise<void> {
    await this.#local?.result(id, { signal }).catch((error) => {
      if (codeOf(error) !== 'ERR_JOB_GONE') throw error;
    });
  }

  #look(waiter: Waiter): void {
    if (waiter.isInFolder) return;
    this.#due.add(waiter);
    if (!this.#isLooking) void this.#lookAtDue();
  }

  async #lookAtDue(): Promise<void> {
    this.#isLooking = true;
    while (this.#due.size > 0) {
      const page: Waiter[] = [];
      for (const waiter of this.#due) {
        this.#due.delete(waiter);
        if (page.push(waiter) === LOOKS_PER_CALL) break;
      }
      await this.#lookAt(page).catch((error) => {
        for (const waiter of page) waiter.end.reject(error);
      });
    }
    this.#isLooking = false;
  }

  async #lookAt(page: Waiter[]): Promise<void> {
    const ends = await this.#link.run(READ_ENDS, ...page.map(({ id }) => id)).catch(ignoreOutage);
    let caughtUp: Promise<void> | undefined;
    for (const [index, waiter] of page.entries()) {
      if (!this.#waiters.get(waiter.id)?.has(waiter)) continue;
      if (!ends) {
        this.#due.add(waiter);
        continue;
      }
      const [state, kept] = ends[index];
      const outcome: Outcome | undefined = state === 'gone' && kept ? JSON.parse(kept) : undefined;
      if (state === 'pending') waiter.wasPending = true;
      else if (outcome?.kind === 'absorbed') {
        this.#remove(waiter);
        waiter.id = outcome.by;
        this.#add(waiter);
        this.#due.add(waiter);
      } else {
        const needsEvent = state === 'gone' && !outcome && !waiter.heard;
        if (needsEvent) caughtUp ??= this.#catchUp();
        Promise.resolve(needsEvent && caughtUp)
          .then(() => (state === 'gone' ? resultOfGone(waiter, outcome) : resultOfEnded(ends[index])))
          .then(waiter.end.resolve, waiter.end.reject);
      }
    }
    if (!ends) await sleep(RETRY_MS);
  }

  /** The event of a job's end can trail the look that finds the job gone. */
  async #catchUp(): Promise<void> {
    const deadlineMs = performance.now() + LOOK_EVERY_MS;
    const lastId = await this.#link.run(LAST_END_EVENT).catch(ignoreOutage);
    while (lastId && isBefore(this.#heardId, lastId) && !this.#link.closed.aborted && performance.now() < deadlineMs)
      await sleep(2);
  }

  #listen(): void {
    if (this.#listening) return;
    const connected = connectionLike(this.#link.queue, { maxRetriesPerRequest: null, enableOfflineQueue: true });
    // From the first event that Redis has, since a job may end before this has connected.
    const events = new bullmq.QueueEvents(this.#link.queue.name, { ...connected.options, lastEventId: '0-0' });
    events.on('error', () => {});
    events.on('completed', ({ jobId, returnvalue }, id) => this.#wake(jobId, id, { returned: returnvalue }));
    events.on('failed', ({ jobId, failedReason }, id) =>
      this.#wake(jobId, id, { failure: { name: 'Error', message: failedReason } }),
    );
    events.on('removed', ({ jobId }, id) => this.#wake(jobId, id, undefined));
    const timer = setInterval(() => this.#forEachWaiter((waiter) => this.#look(waiter)), LOOK_EVERY_MS).unref();
    this.#listening = { events, connected, timer };
  }

  #wake(jobId: string, eventId: string, heard: Waiter['heard']): void {
    this.#heardId = eventId;
    for (const waiter of this.#waiters.get(jobId) ?? []) {
      waiter.heard = heard;
      this.#look(waiter);
    }
  }

  #forEachWaiter(visit: (waiter: Waiter) => void): void {
    for (const all of this.#waiters.values()) for (const waiter of all) visit(waiter);
  }

  #add(waiter: Waiter): void {
    this.#waiters.set(waiter.id, (this.#waiters.get(waiter.id) ?? new Set()).add(waiter));
  }

  #remove(waiter: Waiter): void {
    const all = this.#waiters.get(waiter.id);
    if (all?.delete(waiter) && all.size === 0) this.#waiters.delete(waiter.id);
    this.#due.delete(waiter);
  }
}

/** Of a job that BullMQ still has. */
function resultOfEnded([state, first, second]: End): unknown {
  if (state === 'completed') return fromReturned(JSON.parse(first ?? 'null'));
  const failure = failureOf({ failedReason: first ?? '', stacktrace: JSON.parse(second ?? '[]') });
  throw fromFailure(failure ?? { name: 'Error', message: '' });
}

function resultOfGone({ heard, wasPending, isAsked }: Waiter, outcome: Outcome | undefined): unknown {
  if (outcome?.kind === 'completed') return fromReturned(outcome.returned);
  if (outcome?.kind === 'cancelled' && wasPending)
    throw new SpillwayError('ERR_JOB_CANCELLED', 'The job was cancelled.');
  if (outcome || !heard) throw goneError();
  if ('failure' in heard) throw fromFailure(heard.failure);
  // Our own consumers give BullMQ no value that nobody has asked for.
  if (heard.returned === null && !isAsked) throw goneError();
  return fromReturned(heard.returned ?? undefined);
}

function goneError(): SpillwayError {
  return new SpillwayError(
    'ERR_JOB_GONE',
    'The job is neither in this folder nor in Redis, and no result is kept. Use request, or give its push or its ' +
      'consumer keepResultsMs.',
  );
}

function isBefore(eventId: string, otherId: string): boolean {
  const [[time, count], [otherTime, otherCount]] = [eventId, otherId].map((id) => id.split('-').map(Number));
  return (time - otherTime || count - otherCount) < 0;
}
