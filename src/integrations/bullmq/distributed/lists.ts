/** The calls about many jobs. Each covers Redis and this folder. */
import { setTimeout as sleep } from 'node:timers/promises';
import type { Job, JobType } from 'bullmq';
import { wallMs } from '../../../base/clock.js';
import { abortSignal, checkOptions, checkValue, idList, oneOf, required } from '../../../base/options.js';
import type { QueueStats } from '../../../base/stats.js';
import type { StoredMessage } from '../../../client/messages.js';
import type { Queue } from '../../../client/queue.js';
import type { ListOptions } from '../../../client/steps.js';
import { script } from '../../../destinations/bullmq/script.js';
import { isJobId, type JobsById } from './by-id.js';
import { ignoreOutage, type Link } from './link.js';
import { tickIdOf } from './schedules.js';
import { showJob, stateOf } from './show.js';
import { showStaged } from './staging.js';

type State = NonNullable<ListOptions['state']>;

/** Over Redis and this folder. The folder's own figures are in `store.stats()`. */
export type DistributedStats = Pick<QueueStats, 'waiting' | 'delayed' | 'active' | 'dead' | 'paused' | 'schedules'>;

const PAGE_SIZE = 250;
const EMPTY_POLL_MS = 50;
/** How long a call waits for the folder's jobs to arrive, so that it seldom meets one in both places or in neither. */
const ARRIVAL_MS = 1000;

/** In the order in which BullMQ hands them out. Its 'waiting' includes a paused queue's. */
const TYPES: Readonly<Record<State, readonly JobType[]>> = {
  active: ['active'],
  waiting: ['waiting', 'prioritized', 'waiting-children'],
  delayed: ['delayed'],
  dead: ['failed'],
};

/**
 * Given a dead letter's id, and a key for it to take again or ''. BullMQ's `retry` keeps the attempts and the stalls.
 * A child's first end has counted, so it leaves its parent.
 */
const REFRESH = script<0 | 1>(`
local job = prefix .. ARGV[1]
if not call("ZSCORE", prefix .. "failed", ARGV[1]) then return 0 end
call("HDEL", job, "atm", "ats", "stc", "defa", "stacktrace", "parent", "parentKey", "spillway:replaced")
call("HSET", job, "spillway:revived", 1)
if ARGV[2] ~= "" then call("SET", prefix .. "de:" .. ARGV[2], ARGV[1], "NX") end
return 1`);

export class Lists<T> {
  readonly #link: Link;
  readonly #byId: JobsById<T>;
  readonly #local: Queue<T> | undefined;

  constructor(link: Link, byId: JobsById<T>, local: Queue<T> | undefined) {
    this.#link = link;
    this.#byId = byId;
    this.#local = local;
  }

  async *pages(options: ListOptions): AsyncGenerator<StoredMessage<T>[], void> {
    let { limit: left = Infinity, offset = 0 } = options;
    const { state, includeActive = true, maxDataBytes = Infinity } = options;
    if (left === 0) return;
    await this.#letArrive();
    for (const each of state ? [state] : (['waiting', 'delayed'] as const)) {
      for await (const whole of this.#pagesIn(each, includeActive, Math.min(PAGE_SIZE, offset + left))) {
        const page = whole.slice(offset, offset + left);
        offset = Math.max(0, offset - whole.length);
        left -= page.length;
        if (page.length > 0)
          yield page.map((one) => (one.bytes.length > maxDataBytes ? { ...one, data: undefined as T } : one));
        if (left === 0) return;
      }
    }
  }

  async stats(): Promise<DistributedStats> {
    await this.#letArrive();
    const staged = await this.#local?.stats();
    const counts = await this.#counts();
    return {
      ...counts,
      waiting: counts.waiting + (staged ? staged.waiting + staged.active : 0),
      delayed: counts.delayed + (staged?.delayed ?? 0),
      dead: counts.dead + (staged?.dead ?? 0),
      paused: staged?.paused || (await this.#link.call((queue) => queue.isPaused())),
    };
  }

  /** Waits through an outage. */
  async onEmpty(options: { signal?: AbortSignal }): Promise<void> {
    checkOptions('onEmpty', options, { signal: abortSignal });
    for (; ; await sleep(EMPTY_POLL_MS)) {
      options.signal?.throwIfAborted();
      const before = await this.#local?.stats();
      if (before && before.waiting + before.delayed + before.active > 0) {
        this.#link.closed.throwIfAborted();
        continue;
      }
      const counts = await this.#link
        .ready(0)
        .then(() => this.#counts())
        .catch(ignoreOutage);
      if (!counts || counts.waiting + counts.delayed + counts.active > 0) continue;
      // The last handler may have pushed just before it ended.
      if ((await this.#local?.stats())?.totals.pushed === before?.totals.pushed) return;
    }
  }

  async retryDead(ids: readonly string[] | undefined): Promise<number> {
    if (ids !== undefined) checkValue('retryDead', 'ids', ids, idList);
    const all = ids ? [...new Set(ids)].filter((id) => isJobId(this.#link, id)) : await this.#idsIn('dead');
    const count = await inPages(all, (id) => this.#retry(id));
    return count + ((await this.#local?.retryDead(ids)) ?? 0);
  }

  async promoteDelayed(): Promise<number> {
    await this.#letArrive();
    return inPages(await this.#idsIn('delayed'), (id) => this.#byId.promote(id));
  }

  async purge(options: { state: Exclude<State, 'active'> }): Promise<number> {
    checkOptions('purge', options ?? {}, { state: required(oneOf('waiting', 'delayed', 'dead')) });
    await this.#letArrive();
    // Parents come last in the list, and go first, or the removal of their children would start them.
    const ids = (await this.#idsIn(options.state)).reverse();
    // A dead letter may be retried meanwhile, and another job may end.
    const isMeant = (job: Job): boolean => (job.finishedOn !== undefined) === (options.state === 'dead');
    const count = await inPages(ids, async (id) => (await this.#byId.removeInRedis(id, isMeant)) === 'removed');
    return count + (await this.#purgeStaged(options.state));
  }

  async #purgeStaged(state: State): Promise<number> {
    const local = this.#local;
    if (!local) return 0;
    if (state === 'dead') return local.purge({ state });
    // One by one, since the folder does not know the delay of a keyed job.
    let count = 0;
    for await (const page of this.#stagedPagesIn(state))
      count += await inPages(page, ({ id }) => local.cancel(id, { running: false }));
    return count;
  }

  async *#pagesIn(state: State, includeActive: boolean, size: number): AsyncGenerator<StoredMessage<T>[]> {
    const ticks = await this.#nextTicks();
    for (const type of state === 'waiting' && includeActive ? ['active' as const, ...TYPES.waiting] : TYPES[state]) {
      const shownState = stateOf(type as 'waiting');
      for (let start = 0, isLast = false; !isLast; start += size) {
        const ids = await this.#range(type, start, size);
        const jobs = await this.#link.call((queue) => Promise.all(ids.map((id) => queue.getJob(id))));
        isLast = ids.length < size;
        yield jobs.flatMap((job) => (job && !ticks.get(`${job.id}`) ? showJob<T>(job, shownState) : []));
      }
    }
    if (state !== 'active') yield* this.#stagedPagesIn(state);
  }

  async *#stagedPagesIn(state: State): AsyncGenerator<StoredMessage<T>[]> {
    for await (const page of this.#local?.pages(state === 'dead' ? { state } : {}) ?? [])
      yield page.map(showStaged).filter((message) => message.state === state);
  }

  /** Those of now, so that a job which comes back to its state is not met again. No schedule's next tick is among them. */
  async #idsIn(state: State): Promise<string[]> {
    const all = new Set<string>();
    for (const type of TYPES[state]) {
      for (let start = 0, isLast = false; !isLast; start += PAGE_SIZE) {
        const ids = await this.#range(type, start, PAGE_SIZE);
        for (const id of ids) all.add(id);
        isLast = ids.length < PAGE_SIZE;
      }
    }
    const ticks = await this.#nextTicks();
    return [...all].filter((id) => !ticks.has(id));
  }

  #range(type: JobType, start: number, size: number): Promise<string[]> {
    // BullMQ 5 moves a paused queue's jobs to a list of their own.
    const types = (type === 'waiting' ? ['wait', 'paused'] : [type]) as JobType[];
    return this.#link.call((queue) => queue.getRanges(types, start, start + size - 1, true));
  }

  /** By the id of each schedule's next tick, whether it is still to come, and so is no job yet. */
  async #nextTicks(): Promise<Map<string, boolean>> {
    const schedulers = await this.#link.call((queue) => queue.getJobSchedulers());
    return new Map(schedulers.map((each) => [tickIdOf(each), (each.next ?? 0) > wallMs()]));
  }

  async #counts(): Promise<Omit<DistributedStats, 'paused'>> {
    const counts = await this.#link.call((queue) => queue.getJobCounts(...Object.values(TYPES).flat()));
    const ticks = [...(await this.#nextTicks()).values()];
    return {
      waiting: counts.waiting + (counts.paused ?? 0) + counts.prioritized + counts['waiting-children'],
      delayed: Math.max(0, counts.delayed - ticks.filter(Boolean).length),
      active: counts.active,
      dead: counts.failed,
      schedules: ticks.length,
    };
  }

  async #retry(id: string): Promise<boolean> {
    const job = await this.#link.call((queue) => queue.getJob(id));
    const key = job?.opts.deduplication;
    if (!job || !(await this.#link.run(REFRESH, id, key && !key.ttl ? key.id : ''))) return false;
    return this.#link.call(async () => {
      try {
        await job.retry();
        return true;
      } catch (error) {
        // Another call has retried or removed it meanwhile.
        if (await job.isFailed()) throw error;
        return false;
      }
    });
  }

  async #letArrive(): Promise<void> {
    this.#link.closed.throwIfAborted();
    await this.#local?.onEmpty({ signal: AbortSignal.timeout(ARRIVAL_MS) }).catch(() => {});
  }
}

/** Returns for how many `work` gave true. */
async function inPages<Item>(items: readonly Item[], work: (item: Item) => Promise<boolean>): Promise<number> {
  let count = 0;
  for (let start = 0; start < items.length; start += PAGE_SIZE)
    count += (await Promise.all(items.slice(start, start + PAGE_SIZE).map(work))).filter(Boolean).length;
  return count;
}
