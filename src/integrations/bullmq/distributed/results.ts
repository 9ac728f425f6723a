/** Waiting for a job's end: first until it has left the folder, then for BullMQ's events about it. */
import { addAbortListener } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import type { QueueEvents } from 'bullmq';
import * as bullmq from 'bullmq';
import { performance } from '../../../base/clock.js';
import { codeOf, SpillwayError } from '../../../base/errors.js';
import { type Failure, fromFailure } from '../../../base/failure.js';
import { deferred, settledWithin } from '../../../base/waiting.js';
import type { Queue } from '../../../client/queue.js';
import { isJobId } from './by-id.js';
import { type Connected, closeAtOnce, connectionLike, silence } from './connections.js';
import { ignoreOutage, type Link } from './link.js';
import { failureOf, fromReturned, type Outcome } from './outcomes.js';
import { script } from './script.js';

/** BullMQ trims its events, so one can be missed. */
const LOOK_EVERY_MS = 5000;

/** A job's end, or else its kept outcome. */
const READ_END = script<[state: string, first?: string | null, second?: string | null]>(`
local id, job = ARGV[1], prefix .. ARGV[1]
local outcome = call("GET", own .. "outcome:" .. id)
if call("EXISTS", job) == 0 or outcome == '{"kind":"cancelled"}' then return { "gone", outcome } end
if call("ZSCORE", prefix .. "failed", id) then return { "dead", unpack(call("HMGET", job, "failedReason", "stacktrace")) } end
if call("ZSCORE", prefix .. "completed", id) then return { "completed", call("HGET", job, "returnvalue") } end
return { "pending" }`);

const LAST_END_EVENT = script<string | null>(`
for _, event in ipairs(call("XREVRANGE", prefix .. "events", "+", "-", "COUNT", 1000)) do
  if event[2][2] == "completed" or event[2][2] == "failed" then return event[1] end
end`);

class Waiter {
  id: string;
  /** It has been seen in Redis, so a cancel has come while it was waited for. */
  wasPending = false;
  /** What the event of its end said. A plain worker leaves nothing else of a job that it removes. */
  heard: { returned: unknown } | { failure: Failure } | undefined;
  woken = deferred();

  constructor(id: string) {
    this.id = id;
  }
}

export class Results {
  readonly #link: Link;
  readonly #local: Queue | undefined;
  readonly #waiters = new Map<string, Set<Waiter>>();
  #listening: { events: QueueEvents; connected: Connected } | undefined;
  #heardId = '0-0';

  constructor(link: Link, local: Queue | undefined) {
    this.#link = link;
    this.#local = local;
  }

  /** `isAsked`: its push is known to have asked for a result. Waits through an outage. */
  async wait(id: string, signal: AbortSignal | undefined, isAsked: boolean): Promise<unknown> {
    const stops = signal ? [signal, this.#link.closed] : [this.#link.closed];
    for (const stop of stops) stop.throwIfAborted();
    if (!isJobId(this.#link, id)) throw goneError();
    const waiter = new Waiter(id);
    waiter.wasPending = isAsked;
    this.#listen();
    this.#add(waiter);
    const stopped = deferred<never>();
    const listeners = stops.map((stop) => addAbortListener(stop, () => stopped.reject(stop.reason)));
    try {
      return await Promise.race([stopped.promise, this.#follow(waiter, stops, isAsked)]);
    } finally {
      for (const listener of listeners) listener[Symbol.dispose]();
      this.#remove(waiter);
      waiter.woken.resolve();
    }
  }

  async close(): Promise<void> {
    if (!this.#listening) return;
    const { events, connected } = this.#listening;
    // Its client is always its own, though BullMQ 5 may take it for shared.
    silence(events)[0]
      ._client.on('error', () => {})
      .disconnect();
    await closeAtOnce(events);
    connected.release();
  }

  async #follow(waiter: Waiter, stops: readonly AbortSignal[], isAsked: boolean): Promise<unknown> {
    // A job that leaves the folder for Redis is gone, as far as the folder knows.
    await this.#local?.result(waiter.id, { signal: stops[0] }).catch((error) => {
      if (codeOf(error) !== 'ERR_JOB_GONE') throw error;
    });
    while (!stops.some(({ aborted }) => aborted)) {
      waiter.woken = deferred();
      const end = await this.#link.run(READ_END, waiter.id).catch(ignoreOutage);
      if (!end) {
        await settledWithin(waiter.woken.promise, 100);
        continue;
      }
      const [state, first, second] = end;
      if (state === 'completed') return fromReturned(JSON.parse(first ?? 'null'));
      if (state === 'dead') {
        const failure = failureOf({ failedReason: first ?? '', stacktrace: JSON.parse(second ?? '[]') });
        throw fromFailure(failure ?? { name: 'Error', message: '' });
      }
      const outcome: Outcome | undefined = state === 'gone' && first ? JSON.parse(first) : undefined;
      if (outcome?.kind === 'absorbed' && this.#remove(waiter)) {
        waiter.id = outcome.by;
        this.#add(waiter);
      } else if (state === 'gone') {
        if (!outcome && !waiter.heard) await this.#catchUp(waiter);
        return resultOfGone(waiter, outcome, isAsked);
      } else {
        waiter.wasPending = true;
        await settledWithin(waiter.woken.promise, LOOK_EVERY_MS);
      }
    }
    return undefined;
  }

  /** The event of a job's end can trail the look that finds the job gone. */
  async #catchUp(waiter: Waiter): Promise<void> {
    const deadlineMs = performance.now() + LOOK_EVERY_MS;
    const lastId = await this.#link.run(LAST_END_EVENT).catch(ignoreOutage);
    while (lastId && !waiter.heard && isBefore(this.#heardId, lastId) && performance.now() < deadlineMs) await sleep(2);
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
    this.#listening = { events, connected };
  }

  #wake(jobId: string, eventId: string, heard: Waiter['heard']): void {
    this.#heardId = eventId;
    for (const waiter of this.#waiters.get(jobId) ?? []) {
      waiter.heard = heard;
      waiter.woken.resolve();
    }
  }

  #add(waiter: Waiter): void {
    this.#waiters.set(waiter.id, (this.#waiters.get(waiter.id) ?? new Set()).add(waiter));
  }

  /** Returns whether it was still waiting. */
  #remove(waiter: Waiter): boolean {
    const all = this.#waiters.get(waiter.id);
    const wasThere = !!all?.delete(waiter);
    if (all?.size === 0) this.#waiters.delete(waiter.id);
    return wasThere;
  }
}

function resultOfGone({ heard, wasPending }: Waiter, outcome: Outcome | undefined, isAsked: boolean): unknown {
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
