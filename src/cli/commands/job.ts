/** The commands about single jobs. */
import type { JobReference } from '../../index.js';
import { type Arguments, type Command, CommandError, Exit, type Flags, usageError } from '../command.js';
import { formatOf } from '../listing.js';
import { print, report } from '../output.js';
import { withQueue } from '../store.js';
import { counted } from '../text.js';

const KEY_FLAG: Flags = { 'dedupe-key KEY': 'In place of an id: the key that it was pushed with' };

function jobsOf(args: Arguments): JobReference[] {
  const ids = [...new Set(args.operands.slice(2))];
  const dedupeKey = args.text('dedupe-key');
  if (ids.length > 0 === (dedupeKey !== undefined)) throw usageError('Give either an ID or --dedupe-key.');
  return dedupeKey === undefined ? ids : [{ dedupeKey }];
}

function missing(job: JobReference): string {
  return `No message there has the ${typeof job === 'string' ? `id ${job}` : `key ${JSON.stringify(job.dedupeKey)}`}.`;
}

export const get: Command = {
  operands: 'PATH QUEUE [ID]',
  about: 'Show one message with its state and last error',
  flags: KEY_FLAG,
  run(args) {
    const [job] = jobsOf(args);
    return withQueue(args, async (queue) => {
      const message = await queue.get(job);
      if (!message) throw new CommandError('ERR_JOB_GONE', missing(job));
      await print(formatOf(args)(message));
      return Exit.ok;
    });
  },
};

export const cancel: Command = {
  operands: 'PATH QUEUE [ID...]',
  about: 'Remove messages, whatever their state\nA running job has its signal aborted.',
  flags: KEY_FLAG,
  run(args) {
    const jobs = jobsOf(args);
    return withQueue(args, async (queue) => {
      const outcomes = await Promise.all(jobs.map((job) => queue.cancel(job)));
      const notFound = jobs.filter((_, index) => !outcomes[index]);
      const cancelled = jobs.length - notFound.length;
      const lines = [`Cancelled ${counted(cancelled, 'job')} in ${queue.name}.`, ...notFound.map(missing)];
      await report(args, { cancelled, notFound }, lines);
      return notFound.length > 0 ? Exit.failed : Exit.ok;
    });
  },
};
