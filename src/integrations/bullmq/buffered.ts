import type { Job, JobsOptions } from 'bullmq';
import { SpillwayError } from '../../base/errors.js';
import { checkValue, object, rule } from '../../base/options.js';
import type { ForwardOptions } from '../../client/forwarder/options.js';
import type { Store } from '../../client/store.js';
import { type AnyQueue, bufferedQueues, bullmq } from '../../destinations/bullmq/destination.js';
import { checkJob, type JobSpec, WHOLE_JOB_HEADERS } from '../../destinations/bullmq/job.js';
import { STORE } from '../rules.js';
import { claimName } from './names.js';

export interface BufferedOptions extends ForwardOptions {
  /** The queue's name in the store. Default: BullMQ's prefix and name, such as `bull:emails`. */
  name?: string;
}

const CLOSE_DRAIN_MS = 1000;

const JOBS = rule('an array of { name, data, opts }', (value) => Array.isArray(value) && value.every(object.accepts));

/** The same queue, but `add` and `addBulk` put jobs in the store, from where they are forwarded. */
export function buffered<Q extends AnyQueue>(store: Store, queue: Q, options: BufferedOptions = {}): Q {
  checkValue('buffered', 'store', store, STORE);
  checkValue('buffered', 'options', options, object);
  const destination = bullmq<JobSpec>(queue);
  const { name = queue.qualifiedName, ...forwardOptions } = options;
  const local = store.queue<JobSpec>(name);
  const releaseName = claimName('buffered', store, name, queue);
  const forwarder = local.forward(destination, forwardOptions);
  let closing: Promise<void> | undefined;

  function accept(call: string, specs: readonly JobSpec[]): Job[] {
    if (closing || queue.closing) throw new SpillwayError('ERR_CLOSED', `${call}: the queue is closed.`);
    checkValue(call, 'jobs', specs, JOBS);
    const jobs = specs.map((spec) => checkJob(call, queue, spec));
    // The options travel in the value, not in a header, so that one all-or-nothing push takes jobs that differ in them.
    const values = specs.map(({ name, data, opts }) => ({ name, data, opts }));
    for (const [index, id] of local.pushMany(values, { headers: WHOLE_JOB_HEADERS }).entries()) jobs[index].id ||= id;
    return jobs;
  }

  async function close(): Promise<void> {
    // What is left stays in the store, also where that has closed first.
    await local.onEmpty({ signal: AbortSignal.timeout(CLOSE_DRAIN_MS) }).catch(() => {});
    await forwarder.close({ timeoutMs: 0 });
    releaseName();
    await queue.close();
  }

  const replaced = {
    add: async (name: string, data: unknown, opts?: JobsOptions) => accept('add', [{ name, data, opts }])[0],
    addBulk: async (specs: readonly JobSpec[]) => accept('addBulk', specs),
    close: () => (closing ??= close()),
  };
  const facade = new Proxy(queue, {
    get: (target, key, receiver) => Reflect.get(Object.hasOwn(replaced, key) ? replaced : target, key, receiver),
  });
  bufferedQueues.add(facade);
  return facade;
}
