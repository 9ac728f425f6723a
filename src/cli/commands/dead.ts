import type { Queue } from '../../index.js';
import { type Arguments, type Command, Exit, usageError } from '../command.js';
import { LIST_FLAGS, limitOf, list } from '../listing.js';
import { report } from '../output.js';
import { withQueue } from '../store.js';
import { counted } from '../text.js';

export const dead: Command = {
  operands: 'PATH QUEUE [ID...]',
  about: 'List dead letters, retry them, or set a message aside as one',
  flags: {
    ...LIST_FLAGS,
    retry: 'Put those with the given ids back in the queue',
    'retry-all': 'Put them all back',
    bury: 'Make dead letters of the waiting messages with the given ids',
  },
  run(args) {
    const ids = [...new Set(args.operands.slice(2))];
    if (args.has('bury')) {
      args.forbid(['retry', 'retry-all', 'limit'], 'does not go with --bury');
      if (ids.length === 0) throw usageError('--bury needs ids.');
      return withQueue(args, (queue) => bury(args, queue, ids));
    }
    if (args.has('retry') !== ids.length > 0) {
      throw usageError(
        ids.length > 0 ? 'Ids go with --retry or --bury.' : '--retry needs ids. For all, use --retry-all.',
      );
    }
    if (args.has('retry')) args.forbid(['retry-all', 'limit'], 'does not go with --retry');
    if (args.has('retry-all')) args.forbid(['limit'], 'does not go with --retry-all');
    const limit = limitOf(args);
    return withQueue(args, async (queue, stats) => {
      if (args.has('retry') || args.has('retry-all')) return retry(args, queue, ids);
      await list(args, queue, { limit, state: 'dead' }, stats.dead);
      return Exit.ok;
    });
  },
};

async function bury(args: Arguments, queue: Queue, ids: readonly string[]): Promise<Exit> {
  const buried = await queue.bury(ids);
  await report(args, { buried }, [`Set aside ${buried} of ${counted(ids.length, 'message')} in ${queue.name}.`]);
  return buried < ids.length ? Exit.failed : Exit.ok;
}

async function retry(args: Arguments, queue: Queue, ids: readonly string[]): Promise<Exit> {
  let retried = ids.length === 0 ? await queue.retryDead() : 0;
  const notFound: string[] = [];
  for (const id of ids) {
    if ((await queue.retryDead([id])) > 0) retried++;
    else notFound.push(id);
  }
  await report(args, { retried, notFound }, [
    `Put ${counted(retried, 'dead letter')} back in ${queue.name}.`,
    ...notFound.map((id) => `No dead letter there has the id ${id}.`),
  ]);
  return notFound.length > 0 ? Exit.failed : Exit.ok;
}
