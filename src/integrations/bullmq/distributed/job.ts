import type { Job as BullJob } from 'bullmq';
import type { Headers, Tick } from '../../../base/message.js';
import { checkValue } from '../../../base/options.js';
import type { ChildOutcome } from '../../../client/jobs/children.js';
import { ForeignJob } from '../../../client/jobs/close-options.js';
import type { Job } from '../../../client/jobs/job.js';
import { retryDelay } from '../../../client/jobs/options.js';
import type { Labels } from './labels.js';
import { refusal } from './refusals.js';

export interface JobActions {
  readonly signal: AbortSignal;
  postpone(delayMs: number): boolean;
  progress(value: unknown): void;
  children(): Promise<ChildOutcome[]>;
}

/** What a handler gets. Its methods are getters, so that they still work when the handler destructures it. */
export class DistributedJob<T> extends ForeignJob implements Job<T> {
  readonly id: string;
  readonly data: T;
  readonly name: string | undefined;
  readonly headers: Headers | undefined;
  readonly group: undefined = undefined;
  readonly dedupeKey: string | undefined;
  readonly schedule: Tick | undefined;
  readonly attempt: number;
  readonly enqueuedAt: number;
  readonly #actions: JobActions;

  constructor(job: BullJob, labels: Labels, actions: JobActions) {
    super();
    this.id = job.id as string;
    this.data = job.data;
    this.name = labels.name;
    this.headers = labels.headers;
    this.dedupeKey = labels.dedupeKey;
    this.schedule = labels.schedule;
    this.attempt = job.attemptsMade + 1;
    this.enqueuedAt = labels.enqueuedAt;
    this.#actions = actions;
  }

  get signal(): AbortSignal {
    return this.#actions.signal;
  }

  get postpone(): (delayMs: number) => boolean {
    return (delayMs) => {
      checkValue('postpone', 'delayMs', delayMs, retryDelay);
      return this.#actions.postpone(Math.ceil(delayMs));
    };
  }

  get progress(): (value: unknown) => void {
    return (value) => this.#actions.progress(value);
  }

  get children(): Job['children'] {
    return <Result>() => this.#actions.children() as Promise<ChildOutcome<Result>[]>;
  }

  get push(): () => never {
    return () => {
      throw refusal('job.push');
    };
  }
}
