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
import type { CodecName } from '../../base/message.js';
import { boolean, callable, checkOptions, checkValue, invalidOption, object, rule } from '../../base/options.js';
import { isFailing, type QueueStats } from '../../base/stats.js';
import type { StoredMessage } from '../../client/messages.js';
import type { Queue } from '../../client/queue.js';
import { type Content, encodeData, type FormOptions, storedCodecOf, toMessage } from './add.js';
import { dataOf, isStandIn, type View } from './data.js';
import { jsonFromForm, nameFromForm, toJob } from './job.js';
import { LISTED_MAX_BYTES, Listing, STATES } from './listing.js';
import { fromSchedulerId, toBoardName, toSchedulerId } from './names.js';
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

/** One queue on a Bull Board. */
export class SpillwayAdapter extends PartialAdapter {
  /** @internal The codec with which the application is known to use the queue. */
  knownCodec: () => CodecName | undefined = () => this.#queue.codec;
  readonly #queue: Queue;
  readonly #listing: Listing;
  #reading: Promise<QueueStats> | undefined;
  /** The board asks for the counts first, and then for texts that it does not await. */
  #latest: QueueStats | undefined;
  readonly #formatted = new Set<FormatterField>();

  constructor(queue: Queue, options: SpillwayAdapterOptions = {}) {
    checkValue('SpillwayAdapter', 'queue', queue, QUEUE);
    checkOptions('SpillwayAdapter', options, ADAPTER_RULES);
    super(options);
    this.#queue = queue;
    this.#listing = new Listing(queue, (ids) => this.#retry(ids));
  }

  getName(): string {
    return toBoardName(this.prefix + this.#queue.name);
  }

  /** The overview shows nothing else of a queue but its counts. */
  override getDisplayName(): string {
    const state = this.#latest?.forwarder?.state;
    const name = this.displayName || this.prefix + this.#queue.name;
    return isFailing(state) ? `${name} (${state})` : name;
  }

  override getDescription(): string {
    return [this.#latest && summaryOf(this.#latest), this.description].filter(Boolean).join(' · ');
  }

  // biome-ignore lint/suspicious/noExplicitAny: it is the base class's signature.
  override setFormatter<T extends FormatterField>(field: T, format: (data: any) => T extends 'name' ? string : any) {
    this.#formatted.add(field);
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
    const view = this.#view(LISTED_MAX_BYTES);
    const pages = statuses.map((status) => this.#listing.read(status, start, end - start + 1, view));
    return (await Promise.all(pages)).flat();
  }

  async getJob(id: string): Promise<QueueJob | undefined> {
    const message = await this.#queue.get(id);
    return message && message.state !== 'completed' ? this.#toJob(message, OPENED_MAX_BYTES) : undefined;
  }

  async addJob(name: string, data: unknown, options: QueueJobOptions): Promise<QueueJob> {
    const queue = this.#queue;
    const form = options as FormOptions;
    const content =
      form.copyOf === undefined
        ? {
            ...encodeData(data, form.codec ?? (await storedCodecOf(queue)) ?? this.knownCodec()),
            name: nameFromForm(name),
          }
        : await this.#original(form.copyOf, name, data);
    const enqueuedAt = wallMs();
    const message = toMessage(content, form, enqueuedAt);
    const [id] = queue.pushEncodedAt([message], enqueuedAt);
    // A consumer may have finished it already, so it is not read back.
    const { dueAt = enqueuedAt, priority = 0 } = message;
    const state = dueAt > enqueuedAt ? 'delayed' : 'waiting';
    const added = { data: content.data, ...message, id, enqueuedAt, dueAt, priority, attempts: 0, state };
    return this.#toJob(added as StoredMessage, LISTED_MAX_BYTES);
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
      const data = this.format('data', dataOf(schedule, this.#view(LISTED_MAX_BYTES)));
      const when = { pattern: cron, tz: timezone, every: everyMs, next: nextAt };
      return { id: toSchedulerId(name), name: options.name ?? '', ...when, template: { data, opts: options } };
    });
  }

  removeJobScheduler(id: string): Promise<boolean> {
    return this.#queue.unschedule(fromSchedulerId(id));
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

  #view(maxBytes: number): View {
    return { maxBytes, hasDataFormatter: this.#formatted.has('data'), hasNameFormatter: this.#formatted.has('name') };
  }

  #toJob(message: StoredMessage, maxBytes: number): QueueJob {
    return toJob(this.#queue, message, this.#view(maxBytes), () => this.#retry([message.id]));
  }

  /** Takes the name, bytes and schedule from the store, provided that the form still has what the board showed them. */
  async #original(id: string, name: string, data: unknown): Promise<Content> {
    checkValue('Duplicate', 'copyOf', id, string);
    const original = await this.#queue.get(id);
    if (!original || original.state === 'completed')
      throw invalidOption('Duplicate: the original is not in this queue.');
    const isUnchanged = [LISTED_MAX_BYTES, OPENED_MAX_BYTES].some((maxBytes) => {
      const json = this.#toJob(original, maxBytes).toJSON();
      const isSameName = nameFromForm(String(this.format('name', json, json.name))) === nameFromForm(name);
      return isSameName && jsonFromForm(this.format('data', json.data)) === jsonFromForm(data);
    });
    if (isUnchanged) return original;
    throw invalidOption(
      'Duplicate: the form does not hold this message exactly as it is stored, so it can only be copied unchanged. ' +
        'To add what is in the form, take "copyOf" out of the options.',
    );
  }

  async #retry(ids: readonly string[]): Promise<number> {
    if (!this.allowRetries) throw invalidOption('Retries are turned off on this board.');
    return this.#queue.retryDead(ids);
  }
}
