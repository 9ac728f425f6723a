/** A job in Redis, as `get` and `peek` give it. */
import type { Job, JobState } from 'bullmq';
import { wallMs } from '../../../base/clock.js';
import { ignoringErrors } from '../../../base/errors.js';
import type { ChildCounts } from '../../../base/family.js';
import type { MessageState, StoredMessage } from '../../../client/messages.js';
import { childCountOf } from './families.js';
import { type Labels, labelsOfJob, shownLabelsOf } from './labels.js';
import { failureOf, fromReturned, type Outcome } from './outcomes.js';

export function stateOf(state: JobState): MessageState {
  if (state === 'failed') return 'dead';
  return state === 'prioritized' || state === 'waiting-children' ? 'waiting' : state;
}

export function fieldsOf(job: Job, state: MessageState, labels: Labels): Omit<StoredMessage, 'bytes' | 'data'> {
  const error = failureOf(job);
  // BullMQ stores the length of a retry's wait but not its start, which is at the earliest that of the run.
  const dueAt = state === 'delayed' && job.processedOn ? job.processedOn + job.delay : undefined;
  return {
    id: `${job.id}`,
    codec: 'json',
    ...shownLabelsOf(labels),
    state,
    attempts: job.attemptsMade,
    ...(dueAt && { dueAt }),
    ...(error && { error, failedAt: (state === 'dead' ? job.finishedOn : job.processedOn) ?? job.timestamp }),
    ...(state === 'active' && { startedAt: job.processedOn ?? wallMs() }),
    ...(job.progress !== 0 && { progress: job.progress }),
  };
}

export function showJob<T>(job: Job, state: MessageState): StoredMessage<T> {
  const shown = {
    ...fieldsOf(job, state, labelsOfJob(job)),
    data: job.data,
    bytes: Buffer.from(JSON.stringify(job.data)),
  };
  return state === 'completed' ? withResult({ ...shown, finishedAt: job.finishedOn ?? 0 }, job.returnvalue) : shown;
}

export function showCompleted<T>({ message, returned, data }: Outcome & { kind: 'completed' }): StoredMessage<T> {
  return withResult({ ...message, data: data as T, bytes: Buffer.from(JSON.stringify(data)) }, returned);
}

/** `get` must work even if there is no value. `result` throws the reason. */
function withResult<T>(message: StoredMessage<T>, returned: unknown): StoredMessage<T> {
  return { ...message, result: ignoringErrors(() => fromReturned(returned)) };
}

/** BullMQ forgets a child that is removed, so the gone ones are those that are missing from the total. */
export async function childCountsOf(job: Job, labels: Labels): Promise<ChildCounts | undefined> {
  if (!labels.isPlain && !labels.childQueues) return undefined;
  const { processed = 0, unprocessed = 0, ignored = 0, failed = 0 } = await job.getDependenciesCount();
  const known = processed + unprocessed + ignored + failed;
  const total = labels.isPlain ? known : childCountOf(labels);
  return total === 0 ? undefined : { total, completed: processed, dead: ignored + failed, gone: total - known };
}
