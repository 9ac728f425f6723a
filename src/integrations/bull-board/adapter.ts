import type {
  AppJobScheduler,
  FormatterField,
  JobCounts,
  JobStatus,
  QueueAdapterOptions,
  QueueJob,
  QueueJobOptions,
  QueueWorker,
  Status,
} from '@bull-board/api/typings/app';
import { queueMicrotask, wallMs } from '../../base/clock.js';
import { boolean, callable, checkOptions, checkValue, invalidOption, object, rule } from '../../base/options.js';
import type { QueueStats } from '../../base/stats.js';
import type { PushOptions } from '../../client/push-options.js';
import type { Queue } from '../../client/queue.js';
import { type DataLimits, dataOf, isStandIn } from './data.js';
import { toJob } from './job.js';
import { LISTED_MAX_BYTES, Listing, STATES } from './listing.js';
import { toBoardName } from './names.js';
import { summaryOf } from './summary.js';
import { PartialAdapter } from './unsupported.js';

export type SpillwayAdapterOptions = Partial<QueueAdapterOptions>;

const string = rule('a string', (value) => typeof value === 'string');
const QUEUE = rule('a queue of a store', (value) => typeof (value as Queue | undefined)?.pages === 'function');
/** Checked, since a misspelt `readOnlyMode`, or the string 'true', would leave the board writable. */
export const ADAPTER_RULES = {
  readOnlyMode: boolean,
  allowRetries: boolean,
  prefix: string,
  description: string,
  displayName: string,
  delimiter: string,
  externalJobUrl: callable,
  jobDataSchema: object,
};
const OPENED_MAX_BYTES = 256 * 1024;
/** What the board's form sends for a job with no name. */
const NO_NAME = '__default__';

/** One queue on a Bull Board. */
export class SpillwayAdapter extends PartialAdapter {
  readonly #queue: Queue;
  readonly #listing: Listing;
  #reading: Promise<QueueStats> | undefined;
  /** The board asks for the counts first, and then for texts that it does not await. */
  #latest: QueueStats | undefined;
  #allowsExcerpt = true;

  constructor(queue: Queue, options: SpillwayAdapterOptions = {}) {
    checkValue('SpillwayAdapter', 'queue', queue, QUEUE);
    checkOptions('SpillwayAdapter', options, ADAPTER_RULES);
    // With the type 'bullmq', the board would look for flows in Redis.
    super('bull', { ...options, allowCompletedRetries: false });
    this.#queue = queue;
    this.#listing = new Listing(queue, (ids) => this.#retry(ids));
  }

  getName(): string {
    return this.prefix + toBoardName(this.#queue.name);
  }

  /** The overview shows nothing else of a queue but its counts. */
  override getDisplayName(): string {
    const state = this.#latest?.forwarder?.state;
    const name = this.displayName || this.prefix + this.#queue.name;
    return state === 'down' || state === 'blocked' ? `${name} (${state})` : name;
  }

  override getDescription(): string {
    return [this.description, this.#latest && summaryOf(this.#latest)].filter(Boolean).join(' · ');
  }

  // biome-ignore lint/suspicious/noExplicitAny: it is the base class's signature.
  override setFormatter<T extends FormatterField>(field: T, format: (data: any) => T extends 'name' ? string : any) {
    if (field === 'data') this.#allowsExcerpt = false;
    super.setFormatter(field, format);
  }

  /** A formatter is written for the queue's own values. */
  override format(field: FormatterField, data: unknown, defaultValue: unknown = data): unknown {
    const isBareStandIn = field === 'data' && isStandIn(data) && Object.keys(data as object).length === 1;
    return isBareStandIn ? data : super.format(field, data, defaultValue);
  }

  getStatuses(): Status[] {
    return ['latest', ...STATES.keys()];
  }

  getJobStatuses(): JobStatus[] {
    return [...STATES.keys()];
  }

  async getJobCounts(): Promise<JobCounts> {
    const { active, waiting, dead, delayed } = await this.#stats();
    return { active, waiting, failed: dead, delayed };
  }

  async isPaused(): Promise<boolean> {
    return (await this.#stats()).paused;
  }

  /** An empty list makes the board warn that nothing reads the queue. `null` means that readers cannot be listed. */
  override async getWorkers(): Promise<QueueWorker[] | null> {
    const { consumers, forwarder } = await this.#stats();
    return consumers > 0 || forwarder ? null : [];
  }

  async getJobs(statuses: JobStatus[], start = 0, end = start + 99): Promise<QueueJob[]> {
    const limits = this.#limits(LISTED_MAX_BYTES);
    const pages = statuses.map((status) => this.#listing.read(status, start, end - start + 1, limits));
    return (await Promise.all(pages)).flat();
  }

  async getJob(id: string): Promise<QueueJob | undefined> {
    const queue = this.#queue;
    const message = await queue.get(id);
    if (!message || message.state === 'completed') return undefined;
    return toJob(queue, message, dataOf(message, this.#limits(OPENED_MAX_BYTES)), () => this.#retry([id]));
  }

  async addJob(name: string, data: unknown, options: QueueJobOptions): Promise<QueueJob> {
    const queue = this.#queue;
    const { delay, codec, ...rest } = options as PushOptions & { delay?: number; codec?: string };
    if (isStandIn(data) || codec !== undefined || queue.codec !== 'json') {
      throw invalidOption('The board can add or duplicate only a JSON message that it shows whole.');
    }
    const id = queue.push(data, { ...rest, delayMs: delay, name: name && name !== NO_NAME ? name : undefined });
    // A consumer may have finished it already, so it is not read back.
    const [now, bytes] = [wallMs(), Buffer.alloc(0)];
    const times = { enqueuedAt: now, dueAt: now + (delay ?? 0), expiresAt: undefined };
    const labels = { name, headers: rest.headers, priority: rest.priority ?? 0 };
    const message = { id, data, bytes, codec: queue.codec, attempts: 0, ...times, ...labels };
    return toJob(queue, { ...message, state: delay ? 'delayed' : 'waiting' }, data, () => this.#retry([id]));
  }

  pause(): Promise<void> {
    return this.#queue.pause();
  }

  resume(): Promise<void> {
    return this.#queue.resume();
  }

  async promoteAll(): Promise<void> {
    await this.#queue.promoteDelayed();
  }

  async clean(status: string): Promise<void> {
    const state = STATES.get((status === 'wait' ? 'waiting' : status) as JobStatus);
    if (!state || state === 'active') throw invalidOption('Only waiting, delayed and failed jobs can be cleaned.');
    await this.#queue.purge({ state });
  }

  empty(): Promise<void> {
    return this.clean('waiting');
  }

  obliterate(): Promise<void> {
    return this.#queue.remove();
  }

  async getJobSchedulersCount(): Promise<number> {
    return (await this.#stats()).schedules;
  }

  async getJobSchedulers(): Promise<Omit<AppJobScheduler, 'queueName'>[]> {
    if ((await this.#stats()).schedules === 0) return [];
    return (await this.#queue.schedules()).map((schedule) => {
      const { name, cron, timezone, everyMs, nextAt, options } = schedule;
      const data = this.format('data', dataOf(schedule, this.#limits(LISTED_MAX_BYTES)));
      const when = { pattern: cron, tz: timezone, every: everyMs, next: nextAt };
      return { id: name, name: options.name ?? '', ...when, template: { data, opts: options } };
    });
  }

  removeJobScheduler(name: string): Promise<boolean> {
    return this.#queue.unschedule(name);
  }

  /** One poll of the board asks four questions at once. */
  #stats(): Promise<QueueStats> {
    if (!this.#reading) {
      this.#reading = this.#queue.stats().then((stats) => (this.#latest = stats));
      queueMicrotask(() => {
        this.#reading = undefined;
      });
    }
    return this.#reading;
  }

  #limits(maxBytes: number): DataLimits {
    return { maxBytes, allowsExcerpt: this.#allowsExcerpt };
  }

  async #retry(ids: readonly string[]): Promise<number> {
    if (!this.allowRetries) throw invalidOption('Retries are turned off on this board.');
    return this.#queue.retryDead(ids);
  }
}
