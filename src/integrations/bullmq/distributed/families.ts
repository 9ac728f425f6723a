/**
 * A push with `children`. It crosses the folder as one message, since the engine would hold a local parent until its
 * children had been handed over, and becomes one of BullMQ's flows. A child's id is its parent's, a dot and its place.
 */
import type * as bullmq from 'bullmq';
import { SpillwayError } from '../../../base/errors.js';
import { type Failure, fromFailure } from '../../../base/failure.js';
import type { ChildOutcome } from '../../../client/jobs/children.js';
import { bullNameOf, bullOptionsOf, type Labels } from './labels.js';
import type { Link } from './link.js';
import { failureOf, fromReturned } from './outcomes.js';

/** The body of such a message. */
export interface Member {
  queue: string;
  json: string;
  labels: Labels;
  children: Member[];
}

export function childQueuesOf(children: readonly Member[]): Labels['childQueues'] {
  const runs: [string, number][] = [];
  for (const { queue } of children) {
    const last = runs.at(-1);
    if (last?.[0] === queue) last[1]++;
    else runs.push([queue, 1]);
  }
  return runs.length > 0 ? runs : undefined;
}

export function childCountOf({ childQueues = [] }: Labels): number {
  return childQueues.reduce((sum, [, count]) => sum + count, 0);
}

/** The default options of `home` apply to the members that go there. */
export function toFlow(home: bullmq.Queue, member: Member, id: string, isChild = false): bullmq.FlowJob {
  const { queue: queueName, json, labels, children } = member;
  const defaults = queueName === home.name ? home.jobsOpts : {};
  return {
    queueName,
    name: bullNameOf(labels, { name: queueName }),
    data: JSON.parse(json),
    opts: { ...defaults, ...bullOptionsOf(labels, id), ...(isChild && { ignoreDependencyOnFailure: true }) },
    children: children.map((child, index) => toFlow(home, child, `${id}.${index}`, true)),
  };
}

/** Those of a flow that a plain producer added come in no order. */
export async function readChildren(link: Link, parent: bullmq.Job, labels: Labels): Promise<ChildOutcome[]> {
  if (!labels.isPlain && !labels.childQueues) return [];
  const [values, reasons, fields] = await link.call(
    async (queue, client) =>
      [
        await parent.getChildrenValues(),
        await parent.getIgnoredChildrenFailures(),
        await client.hgetall(queue.toKey(`${parent.id}`)),
      ] as const,
  );
  if (fields.name === undefined)
    throw new SpillwayError('ERR_JOB_GONE', "The job has left its queue, and its children's outcomes with it.");
  const keys = labels.isPlain
    ? Object.keys({ ...values, ...reasons })
    : childKeysOf(link.queue, `${parent.id}`, labels);
  const failures = await readFailures(link, reasons);
  return keys.map((key) => {
    const id = key.slice(key.lastIndexOf(':') + 1);
    try {
      if (Object.hasOwn(values, key)) return { id, result: fromReturned(values[key]) };
      const failure = failures.get(key);
      if (failure) throw fromFailure(failure);
      if (fields[`spillway:cancelled:${key}`]) throw new SpillwayError('ERR_JOB_CANCELLED', 'The child was cancelled.');
      throw new SpillwayError('ERR_JOB_GONE', 'The child expired or was purged.');
    } catch (error) {
      return { id, error: error as Error };
    }
  });
}

function childKeysOf({ opts }: bullmq.Queue, parentId: string, { childQueues = [] }: Labels): string[] {
  const queues = childQueues.flatMap(([queue, count]) => Array<string>(count).fill(queue));
  return queues.map((queue, index) => `${opts.prefix ?? 'bull'}:${queue}:${parentId}.${index}`);
}

/** A parent has only each message. The rest of the error is with the dead letter, for as long as that is kept. */
async function readFailures(link: Link, reasons: Record<string, string>): Promise<Map<string, Failure>> {
  const entries = Object.entries(reasons).map(async ([key, message]) => {
    const stacktrace = JSON.parse((await link.call((_, client) => client.hget(key, 'stacktrace'))) ?? '[]');
    return [key, failureOf({ failedReason: message, stacktrace }) ?? { name: 'Error', message }] as const;
  });
  return new Map(await Promise.all(entries));
}
